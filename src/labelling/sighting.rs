//! Where one view puts every keypoint of an object whose pose is roughly known.

use glam::{Affine2, Vec2};

use super::choice::Choices;
use super::deformation::{Deformed, Observation};
use super::evidence::{Evidence, peak_of};
use super::finder::Finder;
use super::flow::Expectation;
use super::geometry::{Correspondence, falloff, scale_of};

/// A peak this far from where the pose puts it, in object space, has a quarter of its say.
const POSE_REACH: f32 = 0.6;
/// How much a keypoint at full heat says about its neighbours, beside a sure anchor.
const KEYPOINT_WEIGHT: f32 = 2.0;
/// The times that the keypoints are placed, each time going by their neighbours' last places.
const ROUNDS: usize = 2;
/// The least squared width of the prior around a keypoint's expected position, in object space.
const LEAST_VARIANCE: f32 = 0.005;
/// The expected position's share in the position of a keypoint that has no heat.
const EXPECTED_SHARE: f32 = 0.15;
/// The squared width of the prior in the first round, when only the pose is known.
const FIRST_VARIANCE: f32 = 0.08;
/// A peak this far from where the shape puts it has half of its say in the deformation.
const SHAPE_REACH: f32 = 0.15;
/// The prior falls with this power of the squared distance.
const PRIOR_EXPONENT: f32 = 2.0;
/// From this heat on, the expected position has no share.
const SURE_HEAT: f32 = 0.6;

/// One keypoint, as one view shows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighted {
    /// In pixels of the photo.
    pub position: Vec2,
    /// The heat there, which is near 1 for a part that looks as it did on the sources.
    pub heat: f32,
    /// The cosine between its descriptor and the one there.
    pub similarity: f32,
    pub logit: f32,
    /// The share of its softmax that lies there.
    pub share: f32,
    /// Its distance from where its neighbours put it, in object space.
    pub deviation: f32,
    /// How badly the neighbours agree among themselves, in object space.
    pub neighbour_misfit: f32,
    /// The matching head's probability for this position, if the head ran. Only guides get any.
    pub support: Option<f32>,
}

/// A view's evidence, read for the object at one pose.
pub struct Sighting<'a> {
    /// The keypoints in object space, on the shape as it seems to be deformed.
    deformed: Vec<Deformed>,
    /// See [`Finder::inexperience`].
    inexperience: f32,
    pub evidence: &'a Evidence,
    to_object: Affine2,
    /// The cells' centres, in object space.
    cells: Vec<Vec2>,
    /// Where the anchors and the guiding keypoints went, in object space. Each keypoint comes with
    /// its index, so that it is never its own neighbour.
    neighbours: Vec<(Option<usize>, Correspondence)>,
}

impl<'a> Sighting<'a> {
    pub fn new(finder: &Finder, guides: &[usize], evidence: &'a Evidence, pose: Affine2) -> Self {
        let Finder { shape, deformations, .. } = finder;
        let to_object = pose.inverse();
        let cells = evidence.cells.iter().map(|&cell| to_object.transform_point2(cell)).collect();
        let mut sighting = Self {
            deformed: deformations.deform(shape, &[]),
            inexperience: finder.inexperience(),
            evidence,
            to_object,
            cells,
            neighbours: Vec::new(),
        };
        let anchors = evidence.anchors.iter().map(|&anchor| {
            (
                None,
                near_pose(Correspondence { to: to_object.transform_point2(anchor.to), ..anchor }),
            )
        });
        let anchors = Vec::from_iter(anchors);
        for round in 0..ROUNDS {
            let observe = |&keypoint: &usize| {
                let Deformed { position: expected, variance } = sighting.deformed[keypoint];
                let logits = match round {
                    0 => {
                        sighting.logits_around(keypoint, expected, FIRST_VARIANCE + 2.0 * variance)
                    }
                    _ => sighting.guided_logits(keypoint).0,
                };
                let peak = peak_of(&logits);
                let position =
                    to_object.transform_point2(evidence.position(keypoint, &logits, peak));
                let trust =
                    falloff(position.distance(expected), SHAPE_REACH + 2.0 * variance.sqrt());
                let weight = KEYPOINT_WEIGHT * evidence.heat(keypoint, peak).clamp(0.0, 1.0);
                (Observation { keypoint, position, weight: weight * trust }, weight)
            };
            let (observed, weights): (Vec<_>, Vec<_>) = guides.iter().map(observe).unzip();
            sighting.deformed = deformations.deform(shape, &observed);
            let placed = observed.iter().zip(weights).map(|(seen, weight)| {
                let from = sighting.deformed[seen.keypoint].position;
                (Some(seen.keypoint), near_pose(Correspondence { from, to: seen.position, weight }))
            });
            sighting.neighbours = placed.chain(anchors.iter().copied()).collect();
        }
        sighting
    }

    /// Where on the photo a point of object space should lie.
    pub fn expected(&self, point: Vec2) -> Vec2 {
        let neighbours = self.neighbours.iter().map(|(_, neighbour)| *neighbour);
        self.to_object.inverse().transform_point2(Expectation::at(point, neighbours).position)
    }

    /// A keypoint's logits, lowered far from where its neighbours expect it.
    pub fn guided_logits(&self, keypoint: usize) -> (Vec<f32>, Expectation) {
        let others = self.neighbours.iter().filter(|(index, _)| *index != Some(keypoint));
        let expectation =
            Expectation::at(self.deformed[keypoint].position, others.map(|(_, other)| *other));
        let variance =
            2.0 * expectation.variance + LEAST_VARIANCE + 2.0 * self.deformed[keypoint].variance;
        (self.logits_around(keypoint, expectation.position, variance), expectation)
    }

    /// A keypoint's logits plus a heavy-tailed log prior around `centre`.
    fn logits_around(&self, keypoint: usize, centre: Vec2, variance: f32) -> Vec<f32> {
        let cell_size = self.evidence.cell_size() * scale_of(self.to_object);
        let variance = variance + 0.25 * cell_size.powi(2);
        let with_prior = |(logit, cell): (&f32, &Vec2)| {
            logit - PRIOR_EXPONENT * (1.0 + cell.distance_squared(centre) / variance).ln()
        };
        self.evidence.logits.row(keypoint).iter().zip(&self.cells).map(with_prior).collect()
    }

    /// `choices` adds the matching head's opinion.
    pub fn keypoint(&self, keypoint: usize, choices: Option<&Choices>) -> Sighted {
        let evidence = self.evidence;
        let (mut logits, expectation) = self.guided_logits(keypoint);
        if let Some(choices) = choices {
            choices.add_support(keypoint, &evidence.cells, &mut logits);
        }
        let peak = peak_of(&logits);
        let heat = evidence.heat(keypoint, peak);
        let seen = evidence.position(keypoint, &logits, peak);
        let expected = self.to_object.inverse().transform_point2(expectation.position);
        let doubt = (1.0 - heat / SURE_HEAT).clamp(0.0, 1.0);
        Sighted {
            position: seen.lerp(expected, EXPECTED_SHARE * self.inexperience * doubt),
            heat,
            similarity: evidence.similarity.row(keypoint)[peak],
            logit: logits[peak],
            share: evidence.share_near(keypoint, peak),
            deviation: seen.distance(expected) * scale_of(self.to_object),
            neighbour_misfit: expectation.variance.sqrt(),
            support: choices.map(|choices| choices.support(keypoint, seen)),
        }
    }
}

/// Gives a correspondence in object space less weight, the further it is from where the pose puts it.
fn near_pose(pair: Correspondence) -> Correspondence {
    let trust = falloff(pair.from.distance(pair.to), POSE_REACH).powi(2);
    Correspondence { weight: pair.weight * trust, ..pair }
}
