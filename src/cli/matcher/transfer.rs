//! `edsgm transfer`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;

use super::ModelFlags;
use super::folder_run::{FolderRun, Labeller, OutputFlags};
use super::inputs::{Inputs, SideFiles};
use crate::annotations::{Annotations, Category, Keypoint, LabelledPhoto, Object};
use crate::cli::pair_list::parse_box;
use crate::labelling::Source;
use crate::scene::Rect;

#[derive(clap::Args)]
pub struct Transfer {
    source_image: PathBuf,
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "TARGET_IMAGE|DIR")]
    targets: Vec<PathBuf>,
    /// The source's keypoints: JSON such as [[x, y], ...], a table, or a labelling tool's file or project.
    #[arg(long, value_name = "FILE")]
    source_keypoints: PathBuf,
    /// The object on the source, which matters only with one or two keypoints.
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    source_bbox: Option<Rect>,
    /// Which of the source's objects to use: a COCO annotation's id, a LabelMe group's, or an individual.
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
        let limits = self.model.limits.limits();
        let (labelled, keypoints) = inputs.framed(files, |photo, points, bbox| {
            let points = Vec::from_iter(points.iter().copied().map(Some));
            photo.check_decodes()?;
            Source::new(photo.clone().into_owned(), &points, bbox, &limits)
        })?;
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
        let names = slots.iter().map(|&slot| category.keypoints[slot].clone());
        let template =
            matcher.learn(&Category::new(&category.name, names.collect()), &[labelled], &mut ())?;
        let layout = format!("{slots:?} of {}", category.keypoints.len());
        run.run(&Labeller {
            matcher: &matcher,
            template: &template,
            key: inputs.model_key(&matcher)?.and(&template.to_bytes()?).and(layout.as_bytes()),
            slots,
            limits,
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
