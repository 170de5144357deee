//! `edsgm label`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::ModelFlags;
use super::folder_run::{FolderRun, Labeller, OutputFlags};
use super::inputs::Inputs;
use super::learn::{LearningFlags, first_bytes};
use super::learning_report::LearningReport;
use crate::annotations::Annotations;
use crate::labelling::Template;

#[derive(clap::Args)]
pub struct Label {
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "PHOTO|FOLDER")]
    targets: Vec<PathBuf>,
    /// A template from `edsgm learn`, or labels to learn from in any format that is read.
    #[arg(long, value_name = "LABELS|TEMPLATE")]
    from: PathBuf,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    learning: LearningFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Label {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        let limits = self.model.limits.limits();
        let is_template = Template::has_signature(&first_bytes(&self.from));
        let learning =
            (!is_template).then(|| self.learning.read(&self.from, &limits)).transpose()?;
        ensure!(
            !is_template || !self.learning.are_given(),
            "--category and --cache are for learning, and {} is already a template",
            self.from.display()
        );
        let photos = learning.iter().flat_map(|(labels, _)| &labels.photos);
        let own_files =
            photos.flat_map(|photo| [&photo.path, &photo.label_file]).chain([&self.from]);
        let run =
            FolderRun::prepare(self.output, &self.targets, &Vec::from_iter(own_files.cloned()))?;

        let matcher = inputs.matcher()?;
        let mut labels = Annotations::default();
        let mut given = HashMap::new();
        let mut category = 0;
        let template = match learning {
            Some((own_labels, sources)) => {
                let template = self.learning.learn(&matcher, &sources)?;
                if let count @ 1.. =
                    LearningReport::new(&template, &own_labels, &sources).suspect_count()
                {
                    tracing::warn!(
                        "{count} of the labels look swapped or misplaced; `edsgm learn` lists them"
                    );
                }
                let has_labels = |photo: &&crate::annotations::LabelledPhoto| {
                    photo.objects.iter().any(|object| !object.points().is_empty())
                };
                for photo in own_labels.photos.iter().filter(has_labels) {
                    given.extend(photo.path.canonicalize().map(|path| (path, photo.clone())));
                }
                labels.categories = own_labels.categories;
                labels.scorer = own_labels.scorer;
                category = sources.category_index;
                template
            }
            None => {
                let template = Template::read(&self.from, &limits)?;
                template.check_model(&matcher)?;
                labels.categories = vec![template.category()];
                template
            }
        };
        labels.description =
            Some(format!("Model-labelled by `edsgm label`, with {}", matcher.info().model));
        run.run(&Labeller {
            matcher: &matcher,
            template: &template,
            key: inputs.model_key(&matcher)?.and(&template.to_bytes()?),
            slots: (0..template.keypoint_count()).collect(),
            limits,
            labels,
            category,
            given,
            source: None,
        })
    }
}
