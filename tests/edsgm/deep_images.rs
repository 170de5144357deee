//! Images as microscopes, scanners and scientific libraries save them.

use std::io::Cursor;

use edsgm::scene::{Fault, Limits, Photo, Pixels, Rect, Samples};
use image::imageops::FilterType;
use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, Luma, RgbImage};
use tiff::encoder::{Compression, Predictor, TiffEncoder, colortype};
use tiff::tags::Tag;

use crate::fixtures::{encode, examples};
use crate::tiff_files::{Tiff, pack};

/// Neither side is a multiple of a byte's bits or of a tile.
const SIZE: [u32; 2] = [101, 91];

fn colour() -> RgbImage {
    examples()[0].image().resize_exact(SIZE[0], SIZE[1], FilterType::Triangle).into_rgb8()
}

fn grey() -> GrayImage {
    DynamicImage::from(colour()).into_luma8()
}

fn from_samples(channels: usize, samples: Samples) -> edsgm::Result<Photo<'static>> {
    let [width, height] = SIZE;
    Photo::from_pixels(Pixels { width, height, channels, samples }, &Limits::default())
}

/// Asserts that the mean difference is at most `levels`.
fn assert_shows(photo: &Photo, wanted: impl Into<DynamicImage>, levels: f32, case: &str) {
    assert_eq!(photo.bounds(), Rect::of_size(SIZE[0], SIZE[1]), "{case}");
    let found = photo.crop(photo.bounds(), SIZE).unwrap_or_else(|error| panic!("{case}: {error}"));
    let wanted = wanted.into().into_rgb8();
    let total: f32 = found.iter().zip(wanted.iter()).map(|(a, b)| f32::from(a.abs_diff(*b))).sum();
    let error = total / found.len() as f32;
    assert!(error <= levels, "{case} is off by {error} levels");
}

fn assert_file_shows(bytes: &[u8], wanted: impl Into<DynamicImage>, levels: f32, case: &str) {
    let photo = Photo::open(bytes, &Limits::default());
    assert_shows(&photo.unwrap_or_else(|error| panic!("{case}: {error}")), wanted, levels, case);
}

/// A range that is measured ends where a block of 2 × 2 pixels does, which clips a few highlights.
const MEASURED: f32 = 8.0;

#[test]
fn pixels_of_every_layout_and_depth_show_the_same_picture() {
    let image = DynamicImage::from(colour());
    let layouts: [DynamicImage; 4] =
        [grey().into(), image.to_luma_alpha8().into(), image.clone(), image.to_rgba8().into()];
    for (channels, layout) in (1..).zip(layouts) {
        let bytes = layout.as_bytes();
        for samples in [
            Samples::U8(bytes.into()),
            Samples::U16(bytes.iter().map(|value| u16::from(*value) * 257).collect()),
            Samples::F32(bytes.iter().map(|value| f32::from(*value) / 255.0).collect()),
            Samples::F32(bytes.iter().map(|value| f32::from(*value)).collect()),
        ] {
            let photo = from_samples(channels, samples).unwrap();
            assert_shows(&photo, layout.clone(), 0.0, &format!("{channels} channels"));
        }
    }
    for channels in [0, 3, 5] {
        let refusal = from_samples(channels, Samples::U8(grey().into_raw().into())).err();
        assert_eq!(refusal.unwrap().fault(), Some(Fault::DamagedImage));
    }
}

#[test]
fn a_dim_image_is_scaled_by_its_own_range_in_every_crop() {
    let counts = grey().iter().map(|value| 100 + 2 * u16::from(*value)).collect();
    let dim = ImageBuffer::<Luma<u16>, Vec<u16>>::from_raw(SIZE[0], SIZE[1], counts).unwrap();
    for format in [ImageFormat::Png, ImageFormat::Tiff] {
        let bytes = encode(&dim.clone().into(), format);
        assert_file_shows(&bytes, grey(), MEASURED, "counts from 100 to 600");
        let photo = Photo::open(&bytes, &Limits::default()).unwrap();
        let whole = photo.crop(photo.bounds(), SIZE).unwrap();
        let part = photo.crop(Rect::from([80.0, 70.0, 90.0, 80.0]), [10, 10]).unwrap();
        assert_eq!(part, image::imageops::crop_imm(&whole, 80, 70, 10, 10).to_image());
    }
}

#[test]
fn hot_pixels_and_markers_do_not_set_the_range() {
    let width = SIZE[0] as usize;
    /// From a pixel's index to the value that replaces it, if any.
    type Spoiler<'a> = &'a dyn Fn(usize) -> Option<f32>;
    let spoilers: [(&str, Spoiler); 5] = [
        ("hot pixels", &|index| (index % 211 == 0).then_some(5e4 + index as f32)),
        ("a hot column", &|index| (index % width == 40).then_some(6e4 - index as f32)),
        ("a row of no data", &|index| (index < 2 * width).then_some(-9999.0)),
        ("burnt-in lettering", &|index| (index / width < 6 && index % width < 9).then_some(65e3)),
        ("no numbers", &|index| {
            [f32::NAN, f32::INFINITY, -f32::INFINITY].get(index % 500).copied()
        }),
    ];
    for (case, spoil) in spoilers {
        let mut wanted = grey();
        let mut samples = Vec::new();
        for (index, value) in wanted.iter_mut().enumerate() {
            samples.push(spoil(index).unwrap_or(300.0 + f32::from(*value)));
            *value = spoil(index).map_or(*value, |spoilt| spoilt as u8);
        }
        assert_shows(
            &from_samples(1, Samples::F32(samples.into())).unwrap(),
            wanted,
            MEASURED,
            case,
        );
    }
}

#[test]
fn a_small_bright_object_keeps_its_detail_and_a_flat_image_stays_flat() {
    let spot = |x: u32, y: u32| match (x, y) {
        (50..54, 50..54) => 255,
        (54..58, 50..54) => 128,
        _ => 0,
    };
    let wanted = GrayImage::from_fn(SIZE[0], SIZE[1], |x, y| Luma([spot(x, y)]));
    let counts = wanted.iter().map(|value| 900 + 4 * u16::from(*value)).collect();
    assert_shows(&from_samples(1, Samples::U16(counts)).unwrap(), wanted, 0.0, "a small object");

    let flat = GrayImage::from_pixel(SIZE[0], SIZE[1], Luma([90]));
    let counts = vec![90 * 257; flat.len()];
    assert_shows(&from_samples(1, Samples::U16(counts.into())).unwrap(), flat, 0.0, "one value");
}

#[test]
fn grey_tiffs_of_every_depth_open() {
    let grey = grey();
    for bits in [1, 2, 4, 8, 10, 12, 14, 16] {
        let white = (1 << bits) - 1;
        let values = Vec::from_iter(grey.iter().map(|value| u32::from(*value) * white / 255));
        let levels = values.iter().map(|value| ((value * 255 + white / 2) / white) as u8).collect();
        let wanted = GrayImage::from_raw(SIZE[0], SIZE[1], levels).unwrap();
        let inverted = Vec::from_iter(values.iter().map(|value| white - value));
        for (interpretation, values) in [(1, values), (0, inverted)] {
            let tiff = Tiff::new(SIZE, interpretation, 1, bits).big_endian();
            let case = format!("{bits} bits, interpretation {interpretation}");
            assert_file_shows(
                &tiff.strip(pack(&values, SIZE[0], bits)),
                wanted.clone(),
                0.0,
                &case,
            );
        }
    }
    let typed = |format, bits| Tiff::new(SIZE, 1, 1, bits).tag(Tag::SampleFormat, &[format]);
    let values = || grey.iter().map(|value| i16::from(*value) * 8 - 1000);
    for (case, bytes) in [
        ("i16", typed(2, 16).strip(values().flat_map(i16::to_le_bytes))),
        ("i32", typed(2, 32).strip(values().flat_map(|value| i32::from(value).to_le_bytes()))),
        ("f32", typed(3, 32).strip(values().flat_map(|value| f32::from(value).to_le_bytes()))),
        ("f64", typed(3, 64).strip(values().flat_map(|value| f64::from(value).to_le_bytes()))),
    ] {
        assert_file_shows(&bytes, grey.clone(), MEASURED, case);
    }
}

#[test]
fn tiffs_in_every_colour_space_open() {
    let colour = colour();
    let pixels = || colour.pixels().map(|pixel| pixel.0);
    let ycbcr = |pixel: [u8; 3]| {
        let [red, green, blue] = pixel.map(f32::from);
        let luma = 0.299 * red + 0.587 * green + 0.114 * blue;
        [luma, 128.0 + (blue - luma) / 1.772, 128.0 + (red - luma) / 1.402].map(|v| v.round() as u8)
    };
    let plain_ycbcr = Tiff::new(SIZE, 6, 3, 8).tag(Tag::ChromaSubsampling, &[1, 1]);
    assert_file_shows(&plain_ycbcr.strip(pixels().flat_map(ycbcr)), colour.clone(), 0.6, "YCbCr");
    let jpeg = encode(&colour.clone().into(), ImageFormat::Jpeg);
    let wanted = image::load_from_memory(&jpeg).unwrap();
    let compressed = Tiff::new(SIZE, 6, 3, 8).tag(Tag::Compression, &[7]).strip(jpeg);
    assert_file_shows(&compressed, wanted, 0.0, "YCbCr JPEG");
    let inks = pixels().flat_map(|[red, green, blue]| [!red, !green, !blue, 0]);
    assert_file_shows(&Tiff::new(SIZE, 5, 4, 8).strip(inks), colour.clone(), 0.0, "CMYK");

    let map = Vec::from_iter((0..3 * 256).map(|index| (255 - index % 256) * 257));
    let palette = Tiff::new(SIZE, 3, 1, 8).tag(Tag::ColorMap, &map);
    assert_file_shows(&palette.strip(grey().iter().map(|value| !value)), grey(), 0.0, "palette");

    let mut faded = grey();
    faded.iter_mut().for_each(|value| *value = *value / 2 + 127);
    for (case, extra, divisor, wanted) in [
        ("second band", 0, 1, grey()),
        ("premultiplied", 1, 2, faded.clone()),
        ("alpha", 2, 1, faded),
    ] {
        let tiff = Tiff::new(SIZE, 1, 2, 8).tag(Tag::ExtraSamples, &[extra]);
        let bytes = tiff.strip(grey().iter().flat_map(|value| [value / divisor, 128]));
        assert_file_shows(&bytes, wanted, 1.0, case);
    }
}

#[test]
fn a_tiff_with_tiles_and_a_plane_for_each_channel_opens() {
    const SIDE: u32 = 48;
    let colour = colour();
    let mut tiles = Vec::new();
    for channel in 0..3 {
        for top in (0..SIZE[1]).step_by(SIDE as usize) {
            for left in (0..SIZE[0]).step_by(SIDE as usize) {
                let tile = GrayImage::from_fn(SIDE, SIDE, |x, y| {
                    Luma([colour
                        .get_pixel_checked(left + x, top + y)
                        .map_or(0, |rgb| rgb[channel])])
                });
                tiles.push(tile.into_raw());
            }
        }
    }
    let tiff = Tiff::new(SIZE, 2, 3, 8).tag(Tag::PlanarConfiguration, &[2]);
    assert_file_shows(&tiff.tiles(SIDE, &tiles), colour, 0.0, "tiled and planar");
}

#[test]
fn the_first_full_size_page_of_a_compressed_bigtiff_is_read() {
    let [width, height] = SIZE;
    for compression in
        [Compression::Lzw, Compression::Deflate(Default::default()), Compression::Packbits]
    {
        let mut bytes = Cursor::new(Vec::new());
        let encoder = TiffEncoder::new_big(&mut bytes).unwrap().with_compression(compression);
        let mut encoder = encoder.with_predictor(Predictor::Horizontal);
        let mut thumbnail = encoder.new_image::<colortype::Gray8>(2, 2).unwrap();
        thumbnail.encoder().write_tag(Tag::NewSubfileType, 1_u32).unwrap();
        thumbnail.write_data(&[0; 4]).unwrap();
        let mut page = encoder.new_image::<colortype::RGB16>(width, height).unwrap();
        page.rows_per_strip(10).unwrap();
        page.write_data(&DynamicImage::from(colour()).into_rgb16()).unwrap();
        encoder.write_image::<colortype::Gray8>(width, height, &grey()).unwrap();
        assert_file_shows(bytes.get_ref(), colour(), 0.0, "the second of three pages");
    }
}

#[test]
fn a_tiff_that_is_not_read_is_refused_by_name() {
    for (name, tiff) in [
        ("Zstandard", Tiff::new(SIZE, 1, 1, 8).tag(Tag::Compression, &[50_000])),
        ("Lab", Tiff::new(SIZE, 8, 3, 8)),
        ("24-bit", Tiff::new(SIZE, 1, 1, 24)),
        ("raw", Tiff::new(SIZE, 2, 3, 8).tag(Tag::NewSubfileType, &[1]).tag(Tag::SubIfd, &[8])),
    ] {
        let error = Photo::open(&tiff.strip([0]), &Limits::default()).err().unwrap();
        assert_eq!(error.fault(), Some(Fault::UnknownFormat));
        assert!(error.to_string().contains(name), "{error}");
    }
}
