//! TIFF files in layouts that no Rust library writes.

use tiff::tags::Tag;

/// A TIFF of one uncompressed page, unless its tags say otherwise. All tags have the type LONG.
pub struct Tiff {
    tags: Vec<(Tag, Vec<u32>)>,
    is_big_endian: bool,
}

impl Tiff {
    pub fn new([width, height]: [u32; 2], interpretation: u32, samples: u32, bits: u32) -> Self {
        Self { tags: Vec::new(), is_big_endian: false }
            .tag(Tag::ImageWidth, &[width])
            .tag(Tag::ImageLength, &[height])
            .tag(Tag::BitsPerSample, &vec![bits; samples as usize])
            .tag(Tag::PhotometricInterpretation, &[interpretation])
            .tag(Tag::SamplesPerPixel, &[samples])
    }

    pub fn tag(mut self, tag: Tag, values: &[u32]) -> Self {
        self.tags.push((tag, values.to_vec()));
        self
    }

    pub fn big_endian(self) -> Self {
        Self { is_big_endian: true, ..self }
    }

    pub fn strip(self, bytes: impl IntoIterator<Item = u8>) -> Vec<u8> {
        self.chunks([Tag::StripOffsets, Tag::StripByteCounts], &[Vec::from_iter(bytes)])
    }

    pub fn tiles(self, side: u32, tiles: &[Vec<u8>]) -> Vec<u8> {
        let tiled = self.tag(Tag::TileWidth, &[side]).tag(Tag::TileLength, &[side]);
        tiled.chunks([Tag::TileOffsets, Tag::TileByteCounts], tiles)
    }

    fn chunks(self, [offsets_tag, lengths_tag]: [Tag; 2], chunks: &[Vec<u8>]) -> Vec<u8> {
        let short = if self.is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        let long = if self.is_big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        let order = if self.is_big_endian { *b"MM" } else { *b"II" };
        let mut file = [order, short(42), [0; 2], [0; 2]].concat();
        let mut offsets = Vec::new();
        for chunk in chunks {
            offsets.push(file.len() as u32);
            file.extend(chunk);
        }
        let lengths = Vec::from_iter(chunks.iter().map(|chunk| chunk.len() as u32));
        let mut tags = self.tag(offsets_tag, &offsets).tag(lengths_tag, &lengths).tags;
        tags.sort_by_key(|(tag, _)| tag.to_u16());
        let mut directory = short(tags.len() as u16).to_vec();
        for (tag, values) in tags {
            let field = if let [only] = values[..] { only } else { file.len() as u32 };
            file.extend(values.iter().flat_map(|value| long(*value)));
            directory.extend([short(tag.to_u16()), short(4)].concat());
            directory.extend([long(values.len() as u32), long(field)].concat());
        }
        let start = long(file.len() as u32);
        file[4..8].copy_from_slice(&start);
        [file, directory, vec![0; 4]].concat()
    }
}

/// Packs rows of samples with `bits` each, highest bit first. Each row starts with a new byte.
pub fn pack(samples: &[u32], width: u32, bits: u32) -> Vec<u8> {
    let pack_row = |row: &[u32]| {
        let bits = row.iter().flat_map(|sample| (0..bits).rev().map(move |bit| sample >> bit & 1));
        let byte =
            |bits: &[u32]| (0..).zip(bits).map(|(index, bit)| (bit << (7 - index)) as u8).sum();
        Vec::from_iter(Vec::from_iter(bits).chunks(8).map(byte))
    };
    samples.chunks(width as usize).flat_map(pack_row).collect()
}
