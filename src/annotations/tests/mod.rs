//! Tests that write small projects and read them.

mod mutations;
mod projects;
mod round_trip;

use std::path::PathBuf;

use crate::scene::Point;

/// The size of the photos that [`Project::photo`] makes.
const SIZE: [u32; 2] = [200, 100];

/// A temporary folder.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The path of `name`, whose folder is created.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().canonicalize().unwrap().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn photo(&self, name: &str) -> PathBuf {
        image::GrayImage::new(SIZE[0], SIZE[1]).save(self.path(name)).unwrap();
        self.path(name)
    }
}

/// A position to a hundredth of a pixel, so that formats that store fractions compare equal.
fn to_hundredths(point: Point) -> Point {
    point.map(|value| (value * 100.0).round() / 100.0)
}
