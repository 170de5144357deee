//! Photos as people have them.

use edsgm::scene::{Fault, Limits, Photo, Rect};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage};
use tiff::tags::Tag;

use crate::decoding_memory::{HAS_EXIF, extended_webp, riff_chunk};
use crate::fixtures::{encode, examples};
use crate::harness::repository;
use crate::tiff_files::Tiff;

fn crop(bytes: &[u8], scale: f32) -> Result<RgbImage, Fault> {
    let area = Rect::from([100.0, 60.0, 400.0, 500.0].map(|value| value * scale));
    Photo::open(bytes, &Limits::default())
        .and_then(|photo| photo.crop(area, [24, 32]))
        .map_err(|error| error.fault().unwrap())
}

fn assert_looks_like(bytes: &[u8], scale: f32, clean: &DynamicImage, case: &str) {
    let ours = crop(bytes, scale).unwrap_or_else(|fault| panic!("{case}: {fault:?}"));
    let wanted = crop(&encode(clean, ImageFormat::Bmp), 1.0).unwrap();
    let error = ours.iter().zip(wanted.iter()).map(|(a, b)| f32::from(a.abs_diff(*b))).sum::<f32>()
        / ours.len() as f32;
    assert!(error < 3.0, "{case} is off by {error} levels");
}

fn hopper() -> DynamicImage {
    examples()[1].image()
}

#[test]
fn every_format_and_depth_gives_the_same_crop() {
    let clean = hopper();
    let grey = clean.grayscale();
    for format in [
        ImageFormat::Png,
        ImageFormat::Jpeg,
        ImageFormat::WebP,
        ImageFormat::Tiff,
        ImageFormat::Gif,
    ] {
        assert_looks_like(&encode(&clean, format), 1.0, &clean, &format!("{format:?}"));
    }
    assert_looks_like(
        &encode(&clean.to_rgba16().into(), ImageFormat::Png),
        1.0,
        &clean,
        "16 bits with alpha",
    );
    assert_looks_like(&encode(&grey, ImageFormat::Jpeg), 1.0, &grey, "grey JPEG");
    for name in ["cmyk", "progressive"] {
        assert_looks_like(
            &std::fs::read(repository(&format!("tests/reference/hopper-{name}.jpg"))).unwrap(),
            0.5,
            &clean,
            name,
        );
    }
}

#[test]
fn reduced_jpeg_decoding_keeps_the_crop_in_place() {
    let clean = hopper();
    for scale in [0.125, 0.25, 0.5, 1.625] {
        let resized = clean.resize_exact(
            (512.0 * scale) as u32,
            (600.0 * scale) as u32,
            FilterType::CatmullRom,
        );
        let mut bytes = Vec::new();
        resized.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 98)).unwrap();
        assert_looks_like(&bytes, scale, &clean, &format!("scale {scale}"));
    }
}

#[test]
fn all_exif_orientations_give_the_upright_crop() {
    let clean = hopper();
    for code in 1..=8 {
        let mut stored = clean.clone();
        // Only the two quarter turns are not their own inverse.
        stored.apply_orientation(
            Orientation::from_exif([0, 1, 2, 3, 4, 5, 8, 7, 6][usize::from(code)]).unwrap(),
        );
        let mut bytes = Vec::new();
        let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 90);
        encoder
            .set_exif_metadata(
                [b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[code][..], &[0; 6]].concat(),
            )
            .unwrap();
        stored.write_with_encoder(encoder).unwrap();
        assert_eq!(
            Photo::open(&bytes, &Limits::default()).unwrap().bounds(),
            Rect::of_size(512, 600)
        );
        assert_looks_like(&bytes, 1.0, &clean, &format!("orientation {code}"));
    }
}

#[test]
fn transparent_pixels_count_as_white() {
    let hidden = image::RgbaImage::from_pixel(512, 600, image::Rgba([200, 0, 50, 0]));
    assert!(
        crop(&encode(&hidden.into(), ImageFormat::Png), 1.0)
            .unwrap()
            .iter()
            .all(|level| *level == 255)
    );
}

#[test]
fn cut_off_files_are_refused_and_trailing_bytes_are_not() {
    let progressive = std::fs::read(repository("tests/reference/hopper-progressive.jpg")).unwrap();
    let files = [
        ImageFormat::Jpeg,
        ImageFormat::Png,
        ImageFormat::WebP,
        ImageFormat::Bmp,
        ImageFormat::Tiff,
    ]
    .map(|format| encode(&hopper(), format));
    for (index, bytes) in files.into_iter().chain([progressive]).enumerate() {
        for (percent, scale) in [(1, 0.5), (50, 0.5), (50, 0.1), (95, 0.5)] {
            assert_eq!(
                crop(&bytes[..bytes.len() * percent / 100], scale).err(),
                Some(Fault::DamagedImage),
                "file {index} at {percent}%"
            );
        }
        assert!(crop(&[&bytes[..], b"a phone's motion clip"].concat(), 0.5).is_ok());
    }
}

#[test]
fn a_jpeg_with_every_pixel_needs_no_end_marker() {
    let progressive = std::fs::read(repository("tests/reference/hopper-progressive.jpg")).unwrap();
    let baseline = examples()[1].bytes.clone();
    for (whole, scale) in [(baseline, 1.0), (progressive, 0.5)] {
        let scans = whole.strip_suffix(&[0xff, 0xd9]).unwrap();
        for trailer in [&b""[..], b"\xff", b"\0\0\x01\x0aImage_UTC_Data\xff\xe1\xff", &whole] {
            let case = format!("a trailer of {} bytes at scale {scale}", trailer.len());
            assert_looks_like(&[scans, trailer].concat(), scale, &hopper(), &case);
        }
        assert_eq!(crop(&scans[..scans.len() - 100], scale).err(), Some(Fault::DamagedImage));
    }
}

#[test]
fn the_orientation_is_applied_in_every_format_and_form() {
    let stored = hopper().rotate270();
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let prefixed = riff_chunk(b"EXIF", &[&b"Exif\0\0"[..], exif].concat());
    let chunks = [&encode(&stored, ImageFormat::WebP)[12..], &prefixed].concat();
    let webp = extended_webp(HAS_EXIF, [600, 512], &chunks);
    let tiff = Tiff::new([600, 512], 2, 3, 8).tag(Tag::Orientation, &[6]);
    let tiff = tiff.strip(stored.to_rgb8().into_raw());
    let mut jpeg = Vec::new();
    write_with_exif(&stored, JpegEncoder::new_with_quality(&mut jpeg, 90), exif);
    let mut png = Vec::new();
    write_with_exif(&stored, PngEncoder::new(&mut png), exif);
    for (case, bytes) in [("WebP", webp), ("TIFF", tiff), ("JPEG", jpeg), ("PNG", png)] {
        assert_looks_like(&bytes, 1.0, &hopper(), case);
        let photo = Photo::open(&bytes, &Limits::default()).unwrap().decoded().unwrap();
        assert_eq!(photo.bounds(), Rect::of_size(512, 600));
        assert_eq!(photo.stored_size(), [600, 512]);
        assert_eq!(photo.exif_orientation(), 6);
    }
}

fn write_with_exif(image: &DynamicImage, mut encoder: impl ImageEncoder, exif: &[u8]) {
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    image.write_with_encoder(encoder).unwrap();
}
