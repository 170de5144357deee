//! Decoding takes no more memory than it announces, whatever a file claims.

use edsgm::scene::{Fault, Limits, Photo};
use image::codecs::gif::GifEncoder;
use image::{DynamicImage, ImageFormat, RgbImage, RgbaImage};
use tiff::tags::Tag;

use crate::fixtures::{encode, examples};
use crate::harness::repository;
use crate::tiff_files::Tiff;

/// What a photo of a few pixels may take, beside a few copies of its file.
const SMALL: u64 = 5 << 20;
const SIDE: u32 = 224;

/// Opens and crops a file. Asserts that this stays within the cost that the photo states or, if
/// the file is refused at once, within [`SMALL`]. Gives the cost, or else the fault.
fn checked_cost(bytes: &[u8], case: &str) -> Result<u64, Fault> {
    let mut cost = SMALL;
    let mut result = Ok(());
    let used = allocation_counter::measure(|| {
        result = Photo::open(bytes, &Limits::default()).and_then(|photo| {
            cost = photo.decoding_cost();
            photo.crop(photo.bounds(), [SIDE; 2]).map(drop)
        });
    });
    let used = used.bytes_max;
    assert!(used <= cost, "{case} took {used} bytes, and announced {cost}");
    result.map(|()| cost).map_err(|error| error.fault().unwrap())
}

fn assert_opens_cheaply(bytes: &[u8], case: &str) {
    let cost = checked_cost(bytes, case).unwrap();
    assert!(cost <= SMALL + 3 * bytes.len() as u64, "{case} announced {cost} bytes");
}

fn tiny(format: ImageFormat) -> Vec<u8> {
    encode(&RgbImage::new(8, 8).into(), format)
}

#[test]
fn large_photos_stay_within_their_cost() {
    let large = DynamicImage::from(RgbImage::new(3000, 2400));
    for format in [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP, ImageFormat::Bmp] {
        checked_cost(&encode(&large, format), &format!("{format:?}")).unwrap();
    }
    checked_cost(&encode(&large.to_rgba16().into(), ImageFormat::Png), "16 bits").unwrap();
    checked_cost(&Tiff::new([3000, 2400], 1, 1, 1).strip(vec![0; 900_000]), "1 bit").unwrap();
    checked_cost(&encode(&RgbImage::new(60_000, 2).into(), ImageFormat::Png), "thin").unwrap();

    // The header of a progressive JPEG is made to claim 6,144 × 6,144 pixels.
    let mut jpeg = std::fs::read(repository("tests/reference/hopper-progressive.jpg")).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc2]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(&[24, 0, 24, 0]);
    // It may be refused for its missing data, but only after its memory has been taken.
    checked_cost(&jpeg, "progressive").ok();
    checked_cost(&jpeg[..jpeg.len() - 2], "progressive, with no end marker").ok();
}

#[test]
fn a_pngs_colour_profile_and_text_are_not_inflated() {
    let mut info = png::Info::with_size(8, 8);
    info.icc_profile = Some(vec![0; 32 << 20].into());
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::with_info(&mut bytes, info).unwrap();
    encoder.add_ztxt_chunk("Comment".to_owned(), " ".repeat(32 << 20)).unwrap();
    for _ in 0..200_000 {
        encoder.add_text_chunk("a".to_owned(), String::new()).unwrap();
    }
    encoder.write_header().unwrap().write_image_data(&[0; 64]).unwrap();
    assert_opens_cheaply(&bytes, "PNG");
}

#[test]
fn a_tiffs_tags_and_chunks_cannot_outgrow_its_image() {
    let grey = || Tiff::new([8, 8], 1, 1, 8);
    let long_tag = grey().tag(Tag::ExtraSamples, &vec![0; 1 << 20]).strip([0; 64]);
    assert_opens_cheaply(&long_tag, "a tag of a million values");
    let large_jpeg = encode(&RgbImage::new(3000, 3000).into(), ImageFormat::Jpeg);
    let small_page = Tiff::new([8, 8], 6, 3, 8).tag(Tag::Compression, &[7]).strip(large_jpeg);
    assert_eq!(checked_cost(&small_page, "a large JPEG"), Err(Fault::DamagedImage));
    let large_tile = grey().tiles(60_000, &[vec![0; 64]]);
    assert_eq!(checked_cost(&large_tile, "a large tile"), Err(Fault::DamagedImage));
}

#[test]
fn a_frame_cannot_outgrow_its_canvas() {
    let mut gif = Vec::new();
    GifEncoder::new(&mut gif).encode_frame(image::Frame::new(RgbaImage::new(8, 8))).unwrap();
    let descriptor = gif.windows(9).position(|bytes| bytes == b",\0\0\0\0\x08\0\x08\0").unwrap();
    gif[descriptor + 5..][..4].copy_from_slice(&[0, 40, 0, 40]);
    assert_eq!(checked_cost(&gif, "GIF"), Err(Fault::DamagedImage));

    let key_frame = [&[0x10, 2, 0, 0x9d, 1, 0x2a, 0xff, 0x3f, 0xff, 0x3f][..], &[0; 64]].concat();
    let webp = extended_webp(0, [8, 8], &riff_chunk(b"VP8 ", &key_frame));
    assert_eq!(checked_cost(&webp, "WebP"), Err(Fault::DamagedImage));
}

#[test]
fn a_webps_metadata_cannot_outgrow_its_file() {
    let chunks = [&tiny(ImageFormat::WebP)[12..], b"EXIF\0\0\0\x70"].concat();
    assert_opens_cheaply(&extended_webp(HAS_EXIF, [8, 8], &chunks), "WebP");
}

#[test]
fn a_file_that_cannot_be_a_photo_is_refused_without_being_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("huge.jpg");
    let jpeg = &examples()[0].bytes[..];
    for (start, fault) in [(&[][..], Fault::UnknownFormat), (jpeg, Fault::TooManyPixels)] {
        std::fs::write(&path, start).unwrap();
        std::fs::File::options().write(true).open(&path).unwrap().set_len(3 << 30).unwrap();
        let used = allocation_counter::measure(|| {
            assert_eq!(Photo::read(&path, &Limits::default()).err().unwrap().fault(), Some(fault));
        });
        assert!(used.bytes_max < SMALL);
    }
}

pub const HAS_EXIF: u8 = 8;

pub fn riff_chunk(name: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    let length = (contents.len() as u32).to_le_bytes();
    [name, &length, contents, &[0][..contents.len() % 2]].concat()
}

/// A WebP file that states a canvas before its other chunks.
pub fn extended_webp(flags: u8, size: [u32; 2], chunks: &[u8]) -> Vec<u8> {
    let [width, height] = size.map(|side| (side - 1).to_le_bytes());
    let canvas = riff_chunk(b"VP8X", &[&[flags, 0, 0, 0], &width[..3], &height[..3]].concat());
    riff_chunk(b"RIFF", &[b"WEBP", &canvas[..], chunks].concat())
}
