//! The tags of a TIFF page, or of EXIF data, read in place.
//!
//! The `tiff` crate reads a page's tags before it accepts a memory limit, and takes 32 times their
//! size for them. This reader allocates nothing.

use image::metadata::Orientation;
use tiff::tags::Tag;

/// No more tags exist. A BigTIFF could claim any number of entries.
const MOST_ENTRIES: usize = 1 << 16;

/// An image file directory: the list of one page's tags.
#[derive(Clone, Copy)]
pub struct Directory<'a> {
    file: &'a [u8],
    pub is_big_endian: bool,
    /// The length of an offset: 4 bytes, or 8 in a BigTIFF.
    word: usize,
    entries: &'a [u8],
    /// Where the next page's directory starts, or 0.
    next: usize,
}

impl<'a> Directory<'a> {
    pub fn first(file: &'a [u8]) -> Option<Self> {
        let is_big_endian = file.starts_with(b"MM");
        let mut header = Self { file, is_big_endian, word: 4, entries: &[], next: 0 };
        header.word = match header.number_at(2, 2)? {
            42 => 4,
            43 => 8,
            _ => return None,
        };
        header.next = header.number_at(header.word, header.word)?;
        header.next_page()
    }

    pub fn next_page(&self) -> Option<Self> {
        let count_length = if self.word == 8 { 8 } else { 2 };
        let count = self.number_at(self.next, count_length).filter(|_| self.next > 0)?;
        let start = self.next + count_length;
        let entries = self.file.get(start..)?.get(..count.min(MOST_ENTRIES) * self.entry_length());
        let entries = entries?;
        let next = self.number_at(start + entries.len(), self.word).unwrap_or(0);
        Some(Self { entries, next, ..*self })
    }

    pub fn contains(&self, tag: Tag) -> bool {
        self.entry(tag).is_some()
    }

    /// The first value of a tag of any integer type.
    pub fn number(&self, tag: Tag) -> Option<usize> {
        self.numbers(tag).next()
    }

    /// The values of a tag of any integer type. A tag that is absent or damaged has none.
    pub fn numbers(&self, tag: Tag) -> impl ExactSizeIterator<Item = usize> + Clone + use<'a> {
        let (bytes, length) = self.values(tag).unwrap_or((&[], 1));
        let directory = *self;
        bytes.chunks_exact(length).map(move |number| directory.parse(number))
    }

    /// The bytes of a tag's values.
    pub fn bytes(&self, tag: Tag) -> Option<&'a [u8]> {
        Some(self.values(tag)?.0)
    }

    pub fn orientation(&self) -> Option<Orientation> {
        Orientation::from_exif(self.number(Tag::Orientation)?.try_into().ok()?)
    }

    /// The bytes of a tag's values, and the length of each value.
    fn values(&self, tag: Tag) -> Option<(&'a [u8], usize)> {
        let entry = self.entry(tag)?;
        let length = match self.parse(&entry[2..4]) {
            // BYTE, SBYTE and UNDEFINED; SHORT and SSHORT; LONG and SLONG; LONG8 and SLONG8.
            1 | 6 | 7 => 1,
            3 | 8 => 2,
            4 | 9 => 4,
            16 | 17 => 8,
            _ => return None,
        };
        let (count, field) = entry[4..].split_at(self.word);
        let total = self.parse(count).checked_mul(length)?;
        // Values that fit the entry's last field are in it. Otherwise it holds their offset.
        let bytes = if total <= self.word { field } else { self.file.get(self.parse(field)..)? };
        Some((bytes.get(..total)?, length))
    }

    fn entry(&self, tag: Tag) -> Option<&'a [u8]> {
        let mut entries = self.entries.chunks_exact(self.entry_length());
        entries.find(|entry| self.parse(&entry[..2]) == usize::from(tag.to_u16()))
    }

    /// An entry is a tag, a type, a count of values, and the values or their offset.
    fn entry_length(&self) -> usize {
        2 + 2 + 2 * self.word
    }

    fn number_at(&self, offset: usize, length: usize) -> Option<usize> {
        Some(self.parse(self.file.get(offset..)?.get(..length)?))
    }

    fn parse(&self, bytes: &[u8]) -> usize {
        let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }
}
