//! `edsgm transfer`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;

use super::ModelFlags;
use super::folder_run::{FolderRun, Labeller, OutputFlags};
use super::inputs::{Inputs, SideFiles};
use crate::annotations::{Annotations, Keypoint, LabelledPhoto, Object};
use crate::cli::pair_list::parse_box;
use crate::scene::{Rect, Scene};

#[derive(clap::Args)]
pub struct Transfer {
    source_image: PathBuf,
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "TARGET_IMAGE|DIR")]
    targets: Vec<PathBuf>,
    /// The source's keypoints in pixels: JSON such as [[x, y], ...], a CSV or TSV table, LabelMe or COCO.
    #[arg(long, value_name = "FILE")]
    source_keypoints: PathBuf,
    /// The object on the source, which matters only with one or two keypoints.
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    source_bbox: Option<Rect>,
    /// Which of the source's objects to use: a COCO annotation's id, or a LabelMe group's.
    #[arg(long, value_name = "ID")]
    source_object: Option<String>,
    /// The category's name [default: the source's own, or else "object"].
    #[arg(long, value_name = "NAME")]
    category: Option<String>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Transfer {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        let files = SideFiles {
            image: &self.source_image,
            keypoints: &self.source_keypoints,
            object: self.source_object.as_deref(),
            bbox: self.source_bbox,
        };
        let (scene, keypoints) = inputs.framed(files, Scene::to_transfer)?;
        let is_drawn = self.output.draw.is_some();
        let source = is_drawn.then(|| inputs.panel(&self.source_image, &keypoints)).transpose()?;
        let source_files = [self.source_image.clone(), self.source_keypoints];
        let run = FolderRun::prepare(self.output, &self.targets, &source_files)?;

        let slots = keypoints.slots;
        let mut category = keypoints.category;
        category.name = self.category.unwrap_or(category.name);
        let mut object = Object { score: Some(1.0), ..Object::default() };
        object.keypoints = vec![None; category.keypoints.len()];
        for (&slot, &point) in slots.iter().zip(&keypoints.points) {
            object.keypoints[slot] = Some(Keypoint::predicted(point, 1.0, 0.0));
        }
        let given = LabelledPhoto { objects: vec![object], ..LabelledPhoto::default() };

        let matcher = inputs.matcher()?;
        let description =
            format!("Model-labelled by `edsgm transfer`, with {}", matcher.info().model);
        run.run(&Labeller {
            matcher: &matcher,
            template: &matcher.template(&scene)?,
            identity: [format!("{:?} {slots:?}", scene.graph).as_bytes(), &scene.pixels].concat(),
            slots,
            limits: self.model.limits.limits(),
            labels: Annotations {
                categories: vec![category],
                description: Some(description),
                ..Annotations::default()
            },
            category: 0,
            given: HashMap::from([(self.source_image.canonicalize()?, given)]),
            source,
        })
    }
}
