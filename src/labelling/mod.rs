//! Labelling: learning keypoints from a few labelled photos, and finding them in others.
//!
//! ```
//! use edsgm::annotations::Category;
//! use edsgm::labelling::Source;
//! use edsgm::matching::Matcher;
//! use edsgm::scene::{Limits, Overview, Photo};
//!
//! let matcher = Matcher::load("edsgm-dinov2", &Default::default())?;
//! let limits = Limits::default();
//! let face = Category::new("face", ["right eye", "left eye", "chin"].map(String::from).to_vec());
//! let labels = [Some([203.0, 101.0]), Some([247.0, 104.0]), Some([222.0, 177.0])];
//! let source = Source::new(Photo::read("examples/astronaut.jpg", &limits)?, &labels, None, &limits)?;
//! let template = matcher.learn(&face, &[source], &mut ())?;
//!
//! let target = Overview::new(&Photo::read("examples/hopper.jpg", &limits)?, None)?;
//! let [x, y] = matcher.transfer(&template, &target)?.keypoints[2].position;
//! assert!((x - 266.0).hypot(y - 328.0) < 20.0);
//! # Ok::<(), edsgm::Error>(())
//! ```

mod choice;
mod confidence;
#[cfg(feature = "cli")]
mod cost;
mod deformation;
mod envelope;
mod evidence;
mod feature_map;
mod finder;
mod flow;
mod folds;
mod geometry;
mod labelled;
mod learner;
mod lesson;
mod matrix;
mod patch;
mod picture;
mod pose_prior;
mod poses;
mod refine;
mod regression;
mod report;
mod shape;
mod sides;
mod sighting;
mod source;
mod sums;
mod template;
mod validation;
mod views;

#[cfg(feature = "cli")]
pub(crate) use confidence::{TOLERANCE, fit as fit_confidence};
#[cfg(feature = "cli")]
pub(crate) use cost::{finding_cost, learning_bytes, learning_cost, template_bytes};
#[cfg(feature = "cli")]
pub(crate) use geometry::cell_centres;
pub use labelled::Sources;
pub use learner::{Learner, MOST_SOURCES};
pub use report::{ExpectedError, Report, Suspect};
pub use source::Source;
pub use template::Template;

use crate::annotations::Category;
use crate::matching::{Matcher, Transfer};
use crate::scene::{Overview, Scene};
use crate::{Monitor, Result};

impl Matcher {
    /// Learns a category's keypoints from labelled photos. Names such as `left_ear` and `right_ear`
    /// tell it which keypoints change places in a mirror. To learn again after a few sources have
    /// changed, use a [`Learner`].
    pub fn learn(
        &self,
        category: &Category,
        sources: &[Source],
        monitor: &mut dyn Monitor,
    ) -> Result<Template> {
        Learner::default().learn(self, category, sources, monitor)
    }

    /// Learns from one scene. [`Self::learn`] is more precise, because it sees the whole photo at
    /// its own resolution, and a scene holds only a small crop.
    pub fn template(&self, source: &Scene) -> Result<Template> {
        let graph = &source.graph;
        let mut keypoints = vec![None; graph.node_count()];
        for (&keypoint, &in_crop) in graph.order.iter().zip(&graph.in_crop) {
            keypoints[keypoint] = Some(graph.crop.absolute(in_crop).into());
        }
        let category = Category::unnamed(keypoints.len());
        let overview = Overview::of_crop(&source.pixels, graph.crop)?;
        self.learn(&category, &[Source::of_overview(overview, keypoints)], &mut ())
    }

    /// Finds a template's keypoints in a photo that has none.
    pub fn transfer(&self, template: &Template, target: &Overview) -> Result<Transfer> {
        self.transfer_monitored(template, target, &mut ())
    }

    /// [`Self::transfer`] with a monitor.
    pub fn transfer_monitored(
        &self,
        template: &Template,
        target: &Overview,
        monitor: &mut dyn Monitor,
    ) -> Result<Transfer> {
        template.check_model(self)?;
        let learned = &template.learned;
        let found = learned.finder.find(&self.model, &template.twins, target, monitor)?;
        let is_number = |found: &finder::Found| found.path.iter().all(|point| point.is_finite());
        let keypoints =
            Vec::from_iter(found.iter().map(|found| learned.readout.read(found, target.area)));
        if !found.iter().all(is_number) || keypoints.iter().any(|point| point.confidence.is_nan()) {
            return Err(finder::out_of_range());
        }
        Ok(Transfer { model: self.model.config.name.clone(), keypoints })
    }

    /// Labels a photo, and says of each keypoint whether it was right. With no `truth`, none is.
    #[cfg(feature = "cli")]
    pub(crate) fn outcomes(
        &self,
        template: &Template,
        target: &Overview,
        truth: Option<&Source>,
    ) -> Result<Vec<confidence::Outcome>> {
        let learned = &template.learned;
        let found = learned.finder.find(&self.model, &template.twins, target, &mut ())?;
        let unlabelled = Source::of_overview(target.clone(), vec![None; found.len()]);
        let labels = &truth.unwrap_or(&unlabelled).labels;
        Ok(learned.readout.outcomes(&validation::HeldOut { source: 0, labels, found: &found }))
    }
}
