//! The one type for labelled photos, which every format is read into and written from.

use std::fmt;
use std::path::PathBuf;

use super::{Format, pixels};
use crate::Result;
use crate::scene::{Photo, Point, Rect};

/// A box whose edges are within this many pixels of the keypoints' extent was computed from them.
const EXTENT_TOLERANCE: f32 = 1.0;

/// Photos with labelled objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    /// The kinds of object.
    pub categories: Vec<Category>,
    /// The photos, in the file's order. A photo may have no objects.
    pub photos: Vec<LabelledPhoto>,
    /// A line on where the labels come from. COCO holds it as `info.description`.
    pub description: Option<String>,
    /// Who or what made the labels, as DeepLabCut records it.
    pub scorer: Option<String>,
    /// The photos that a model was asked to label and could not read.
    pub skipped: Vec<SkippedPhoto>,
    /// The format that the labels were read from. Writing ignores it.
    pub format: Option<Format>,
    /// The parts of the file that could not be read. Writing ignores them.
    pub problems: Vec<Problem>,
}

/// A kind of object, and the keypoints that each such object can have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Category {
    /// For example "mouse". Formats that name no category give [`Category::DEFAULT_NAME`].
    pub name: String,
    /// Each keypoint's name, which is empty if the file gives none.
    pub keypoints: Vec<String>,
    /// The pairs of keypoints that are drawn joined, as indices from 0.
    pub skeleton: Vec<[usize; 2]>,
    /// The category's number in COCO.
    pub id: Option<u64>,
}

/// One photo, or one frame of a video, and the objects on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelledPhoto {
    /// Where the photo is or, if it was not found, where the file says that it is. The path is
    /// empty if the file names no photo and none of the file's own name lies beside it.
    pub path: PathBuf,
    /// The width and height on which it was labelled, if they are known.
    pub size: Option<[u32; 2]>,
    /// The objects on it.
    pub objects: Vec<Object>,
    /// The frame's number in its video.
    pub frame: Option<u64>,
    /// The real length of one pixel, which TPS holds as `SCALE`. Positions stay in pixels.
    pub scale: Option<f64>,
    /// "train", "val" or "test", if a YOLO dataset says so.
    pub subset: Option<String>,
    /// The file that its labels were read from. Writing ignores it.
    pub label_file: PathBuf,
}

/// One animal or thing on a photo.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    /// An index into [`Annotations::categories`].
    pub category: usize,
    /// One entry for each of the category's keypoints, which is `None` where that one is absent.
    pub keypoints: Vec<Option<Keypoint>>,
    /// The box that the file gives. [`Object::crop`] says whether it is worth cropping to.
    pub bbox: Option<Rect>,
    /// What tells it from the photo's other objects: a COCO annotation's id, or a LabelMe group.
    pub id: Option<String>,
    /// Its identity from photo to photo: a track in a video, or DeepLabCut's individual.
    pub track: Option<String>,
    /// A model's confidence in the whole object, from 0 to 1.
    pub score: Option<f32>,
    /// How many objects come before it in the file that was read. Writing ignores it.
    pub index_in_file: usize,
}

/// A keypoint that has a position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keypoint {
    /// `[x, y]` in pixels.
    pub position: Point,
    /// Whether the position counts as a label, and whether the part can be seen there.
    pub visibility: Visibility,
    /// A model's confidence in the position, from 0 to 1.
    pub confidence: Option<f32>,
}

/// COCO's three states of a keypoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// The position is only a guess, and nothing learns from it. COCO's 0.
    Unlabelled = 0,
    /// The part is labelled, but something covers it. COCO's 1.
    Occluded = 1,
    /// The part is labelled and can be seen. COCO's 2.
    Visible = 2,
}

/// A photo that could not be labelled.
#[derive(Clone, Debug, PartialEq)]
pub struct SkippedPhoto {
    /// The photo's path, as the user gave it.
    pub file: PathBuf,
    /// Why it could not be labelled.
    pub error: String,
}

/// Something in a label file that was left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The label file.
    pub file: PathBuf,
    /// What was left out, and why.
    pub message: String,
}

impl Annotations {
    /// Whether the photos are all frames of one video.
    pub fn is_video(&self) -> bool {
        let Some(first) = self.photos.first() else { return false };
        self.photos.iter().all(|photo| photo.frame.is_some() && photo.path == first.path)
    }
}

impl Category {
    /// The name of a category that its file does not name.
    pub const DEFAULT_NAME: &str = "object";

    /// A category with no skeleton.
    pub fn new(name: impl Into<String>, keypoints: Vec<String>) -> Self {
        Self { name: name.into(), keypoints, ..Self::default() }
    }

    /// A category with the default name, and `count` keypoints that have none.
    pub fn unnamed(count: usize) -> Self {
        Self::new(Self::DEFAULT_NAME, vec![String::new(); count])
    }

    /// Whether any keypoint has a name.
    pub fn has_names(&self) -> bool {
        self.keypoints.iter().any(|name| !name.is_empty())
    }

    /// Each keypoint's name or, if it has none, its index from 0.
    pub fn names_or_indices(&self) -> Vec<String> {
        let name_or_index = |(index, name): (usize, &String)| {
            if name.is_empty() { index.to_string() } else { name.clone() }
        };
        self.keypoints.iter().enumerate().map(name_or_index).collect()
    }
}

impl LabelledPhoto {
    /// Refuses a photo of another size than the labels state, on which they would be misplaced.
    pub fn check_size(&self, photo: &Photo) -> Result<()> {
        pixels::check_size(self.size, photo)
    }

    /// The mean score of the objects that have one.
    pub fn score(&self) -> Option<f32> {
        let scores = Vec::from_iter(self.objects.iter().filter_map(|object| object.score));
        (!scores.is_empty()).then(|| scores.iter().sum::<f32>() / scores.len() as f32)
    }
}

impl Object {
    /// For each of the category's keypoints, its position if it is labelled.
    pub fn labels(&self) -> Vec<Option<Point>> {
        self.keypoints.iter().map(|keypoint| keypoint.and_then(Keypoint::label)).collect()
    }

    /// The positions of the keypoints that are labelled, with no gaps for the others.
    pub fn points(&self) -> Vec<Point> {
        self.labels().into_iter().flatten().collect()
    }

    /// The box, unless it is only the keypoints' extent. Many tools compute such a box, and a crop
    /// to it would cut through the outermost keypoints.
    pub fn crop(&self) -> Option<Rect> {
        let bbox = self.bbox.filter(|bbox| !bbox.is_empty())?;
        let extent = Rect::extent(&self.points());
        let mut edges = bbox.corners().into_iter().zip(extent.corners());
        edges.any(|(given, computed)| (given - computed).abs() > EXTENT_TOLERANCE).then_some(bbox)
    }
}

impl Keypoint {
    /// A keypoint that is labelled and can be seen.
    pub fn visible(position: Point) -> Self {
        Self { position, visibility: Visibility::Visible, confidence: None }
    }

    /// A model's keypoint, which counts as a label only if its confidence is high enough.
    pub fn predicted(position: Point, confidence: f32, min_confidence: f32) -> Self {
        let is_sure = confidence >= min_confidence;
        let visibility = if is_sure { Visibility::Visible } else { Visibility::Unlabelled };
        Self { position, visibility, confidence: Some(confidence) }
    }

    /// The position, unless it is only a guess.
    pub fn label(self) -> Option<Point> {
        (self.visibility != Visibility::Unlabelled).then_some(self.position)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = format!("{}: {}", self.file.display(), self.message);
        f.write_str(&text.replace(char::is_control, " "))
    }
}
