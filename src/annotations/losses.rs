//! What each format cannot hold.

use super::Format::{self, *};
use super::deeplabcut::UNIQUE_PARTS;
use super::{Annotations, Category, Keypoint, LabelledPhoto, Object, Visibility};

/// A note for each thing that these labels have and `format` has no place for.
/// `is_folder` says that a whole project is written.
pub fn notes(annotations: &Annotations, format: Format, is_folder: bool) -> Vec<String> {
    let categories = &annotations.categories;
    let any_photo = |has: fn(&LabelledPhoto) -> bool| annotations.photos.iter().any(has);
    let objects = || annotations.photos.iter().flat_map(|photo| &photo.objects);
    let any_object = |has: fn(&Object) -> bool| objects().any(has);
    let any_keypoint = |has: fn(&Keypoint) -> bool| {
        objects().any(|object| object.keypoints.iter().flatten().any(has))
    };
    let has_own_names = |category: &Category| {
        let mut names = category.names_or_indices().into_iter().enumerate();
        names.any(|(index, name)| name != index.to_string())
    };
    let is_implied = |name: &str| {
        name == Category::DEFAULT_NAME || (format == DeepLabCut && name == UNIQUE_PARTS)
    };
    // The analysis of a video is the one DeepLabCut file that has frames and confidences.
    let is_analysis = format == DeepLabCut && annotations.is_video();

    // What it is, whether the labels have it, and whether the format holds it.
    let details = [
        ("keypoint names", categories.iter().any(has_own_names), format != Tps),
        (
            "category names",
            categories.iter().any(|category| !is_implied(&category.name)),
            !matches!(format, Tps | DeepLabCut),
        ),
        (
            "the skeleton",
            categories.iter().any(|category| !category.skeleton.is_empty()),
            matches!(format, Coco | Cvat) || (format == DeepLabCut && is_folder),
        ),
        (
            "boxes",
            any_object(|object| object.crop().is_some()),
            matches!(format, Coco | Cvat | Yolo | LabelMe | LabelStudio),
        ),
        (
            "which keypoints are occluded",
            any_keypoint(|keypoint| keypoint.visibility == Visibility::Occluded),
            !matches!(format, Tps | DeepLabCut | LabelStudio),
        ),
        (
            "the guessed positions of unlabelled keypoints",
            any_keypoint(|keypoint| keypoint.visibility == Visibility::Unlabelled),
            is_analysis || matches!(format, Coco | Cvat | Yolo | LongCsv | WideCsv),
        ),
        (
            "the keypoints' confidences",
            any_keypoint(|keypoint| keypoint.confidence.is_some()),
            is_analysis || matches!(format, Coco | Cvat | LabelStudio | LongCsv | WideCsv),
        ),
        (
            "the objects' scores",
            any_object(|object| object.score.is_some()),
            matches!(format, Coco | Cvat),
        ),
        (
            "the objects' identities from photo to photo",
            any_object(|object| object.track.is_some()),
            matches!(format, Coco | Cvat | DeepLabCut | LongCsv | WideCsv),
        ),
        (
            "frame numbers",
            any_photo(|photo| photo.frame.is_some()),
            is_analysis || matches!(format, Coco | Cvat | LongCsv | WideCsv),
        ),
        (
            "the photos' scales",
            any_photo(|photo| photo.scale.is_some()),
            matches!(format, Coco | Cvat | Tps),
        ),
        (
            "the split into training, validation and test",
            any_photo(|photo| photo.subset.as_ref().is_some_and(|subset| subset != "train")),
            format == Yolo,
        ),
    ];
    let lost = details.into_iter().filter(|(_, is_present, is_held)| *is_present && !is_held);
    lost.map(|(detail, ..)| format!("{format} cannot hold {detail}")).collect()
}
