//! Making objects of the loose points and rectangles that LabelMe and Label Studio save.

use std::collections::{HashMap, HashSet};

use super::output::Output;
use super::parsed::{NamedKeypoints, Parsed};
use super::values::grouped;
use super::{Category, Keypoint, LabelledPhoto, Object};
use crate::scene::Rect;

/// A point still belongs to a rectangle if it lies outside by this share of the rectangle's size.
const MARGIN: f32 = 0.05;

/// What was drawn on one photo.
#[derive(Default)]
pub struct Shapes {
    pub points: Vec<PointShape>,
    pub boxes: Vec<BoxShape>,
}

pub struct PointShape {
    pub name: String,
    pub keypoint: Keypoint,
    pub group: Option<String>,
}

pub struct BoxShape {
    /// The object's category.
    pub label: Option<String>,
    pub rect: Rect,
    pub group: Option<String>,
}

impl Shapes {
    /// The shapes that stand for a photo's objects, with groups numbered from 1. An object gets a
    /// rectangle if it has a box or a category's name to keep, or if `always_box` is set.
    pub fn of(output: &Output, photo: &LabelledPhoto, always_box: bool) -> Self {
        let mut shapes = Self::default();
        let labelled = photo.objects.iter().filter(|object| !object.points().is_empty());
        for (number, object) in (1_usize..).zip(labelled) {
            let category = &output.annotations.categories[object.category];
            let group = Some(number.to_string());
            if always_box || object.bbox.is_some() || category.name != Category::DEFAULT_NAME {
                let label = Some(category.name.clone());
                shapes.boxes.push(BoxShape {
                    label,
                    rect: output.bbox(photo, object),
                    group: group.clone(),
                });
            }
            for (name, keypoint) in category.names_or_indices().into_iter().zip(&object.keypoints) {
                if let Some(keypoint) = keypoint.filter(|keypoint| keypoint.label().is_some()) {
                    shapes.points.push(PointShape { name, keypoint, group: group.clone() });
                }
            }
        }
        shapes
    }

    /// Adds an object for each group of points. Points with no group are one object, unless their
    /// names repeat: then each belongs to the rectangle that it lies in.
    pub fn add_objects(&self, entry: usize, parsed: &mut Parsed) {
        let groups = grouped(&self.points, |point| point.group.as_ref());
        let mut free_boxes = Vec::new();
        let mut group_boxes = HashMap::new();
        let with_points: HashSet<_> = groups.iter().map(|(group, _)| *group).collect();
        for shape in &self.boxes {
            if shape.group.is_some() && with_points.contains(&shape.group.as_ref()) {
                group_boxes.entry(shape.group.as_ref()).or_insert(shape);
            } else {
                free_boxes.push(shape);
            }
        }
        for (group, points) in groups {
            if group.is_some() {
                let shape = group_boxes.get(&group).copied();
                add_object(entry, &points, shape, group.cloned(), parsed);
            } else {
                add_ungrouped(entry, &points, &free_boxes, parsed);
            }
        }
    }
}

fn add_ungrouped(entry: usize, points: &[&PointShape], boxes: &[&BoxShape], parsed: &mut Parsed) {
    let holds = |shape: &BoxShape, point: &PointShape| {
        let margin = shape.rect.size().map(|side| side * MARGIN);
        shape.rect.grown(margin).contains(point.keypoint.position)
    };
    let by_name = grouped(points.iter().copied(), |point| &point.name);
    let repeated_names = by_name.iter().filter(|(_, points)| points.len() > 1).count();
    // Points that share a label such as "corner" are of one object. Several names that each come
    // again show a second object.
    let is_one_object = repeated_names == 0 || (repeated_names == 1 && boxes.len() < 2);
    if is_one_object {
        let around = boxes.iter().filter(|shape| points.iter().all(|point| holds(shape, point)));
        let smallest =
            around.min_by(|a, b| a.rect.longest_side().total_cmp(&b.rect.longest_side()));
        return add_object(entry, points, smallest.copied(), None, parsed);
    }
    let by_box = grouped(points.iter().copied(), |point| {
        let mut around = (0..boxes.len()).filter(|&index| holds(boxes[index], point));
        around.next().filter(|_| around.next().is_none())
    });
    if by_box.iter().any(|(index, _)| index.is_none()) {
        let error = invalid!(
            "their names repeat, so they are of several objects; put each object's points in a group, or in a rectangle that no other overlaps"
        );
        return parsed.add_bad_object(entry, "the points with no group", &error);
    }
    for (index, points) in by_box {
        add_object(entry, &points, index.map(|index| boxes[index]), None, parsed);
    }
}

fn add_object(
    entry: usize,
    points: &[&PointShape],
    shape: Option<&BoxShape>,
    id: Option<String>,
    parsed: &mut Parsed,
) {
    let keypoints: NamedKeypoints =
        points.iter().map(|point| (point.name.clone(), Some(point.keypoint))).collect();
    let object = Object { id, bbox: shape.map(|shape| shape.rect), ..Object::default() };
    parsed.add_named(entry, shape.and_then(|shape| shape.label.as_deref()), keypoints, object);
}
