//! Numeric arrays in MATLAB files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use matfile::{MatFile, NumericData};

pub struct Mat(MatFile);

impl Mat {
    pub fn open(path: &Path) -> Result<Self> {
        let file = MatFile::parse(std::fs::File::open(path)?);
        Ok(Self(file.ok().context("this is not a readable MATLAB 5 file")?))
    }

    /// An array's row count, and its values column by column.
    pub fn array(&self, name: &str) -> Result<(usize, Vec<f32>)> {
        let array =
            self.0.find_by_name(name).with_context(|| format!("it has no `{name}` array"))?;
        fn floats<T: Copy + Into<f64>>(values: &[T]) -> Vec<f32> {
            values.iter().map(|&value| value.into() as f32).collect()
        }
        let values = match array.data() {
            NumericData::Double { real, .. } => floats(real),
            NumericData::Single { real, .. } => floats(real),
            NumericData::UInt8 { real, .. } => floats(real),
            NumericData::UInt16 { real, .. } => floats(real),
            NumericData::Int16 { real, .. } => floats(real),
            NumericData::Int32 { real, .. } => floats(real),
            NumericData::UInt32 { real, .. } => floats(real),
            _ => bail!("`{name}` has a number type that is not read; save it as double"),
        };
        Ok((array.size().first().copied().unwrap_or(0), values))
    }
}
