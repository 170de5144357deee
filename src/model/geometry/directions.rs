//! Whether the directions from node i to the sure nodes equal those from j to their partners.
//!
//! Agreement is measured as the photos stand, and again after the turn that suits the current
//! matches best, without and with a mirror. The scorer learns which to trust.

use candle_core::{Result, Tensor};

use super::Layout;
use crate::model::batch::sides;
use crate::model::entropy::SoftAssignment;
use crate::ops::matmul;

pub struct Directions {
    /// x then y of the directions from the first graph's nodes to its anchors: `[batch, n, 2 × anchors]`.
    from_first: Tensor,
    /// What to multiply those by for each kind of agreement: `[kinds, batch, 2 × anchors, n]`.
    kinds: Tensor,
    /// `[batch, 1, 3]`: the sure matches' mean agreement, plain and mirrored, and mean appearance.
    pub summary: Tensor,
}

impl Directions {
    pub const CELL_FEATURES: usize = 4;
    pub const SUMMARY_FEATURES: usize = 3;

    pub fn new(assignment: &SoftAssignment, layout: &Layout) -> Result<Self> {
        let (ux, uy) = (layout.to_anchors[0].get(0)?, layout.to_anchors[1].get(0)?);
        let count = ux.dim(2)?;
        let anchors = |x: &Tensor| x.narrow(1, 0, count);
        let total = |x: Tensor| x.flatten_from(1)?.sum_keepdim(1)?.unsqueeze(2);
        let [first, second] = sides(&assignment.normalised_entropy.affine(-1.0, 1.05)?.sqrt()?)?;
        let sure = anchors(&assignment.matrix)?
            .broadcast_mul(&anchors(&first)?)?
            .broadcast_mul(&second.t()?)?;
        let sure = sure.broadcast_div(&(total(sure.clone())? + 1e-3)?)?;
        let to_partners = |axis: usize| matmul(&sure, &layout.second_directions[axis].t()?);
        let (vx, vy) = (to_partners(0)?, to_partners(1)?);

        let mean = |u: &Tensor, v: &Tensor| total((matmul(&anchors(u)?, v)? * &sure)?);
        let (xx, xy, yx, yy) = (mean(&ux, &vx)?, mean(&ux, &vy)?, mean(&uy, &vx)?, mean(&uy, &vy)?);
        // The second graph's directions, turned back by the angle of (cos, sin).
        let turned = |cos: &Tensor, sin: Tensor| -> Result<_> {
            let length = ((cos.sqr()? + sin.sqr()?)? + 1e-4)?.sqrt()?;
            let (cos, sin) = ((cos / &length)?, (sin / &length)?);
            let x = (vx.broadcast_mul(&cos)? + vy.broadcast_mul(&sin)?)?;
            Ok((x, (vy.broadcast_mul(&cos)? - vx.broadcast_mul(&sin)?)?))
        };
        let (plain, mirrored) = ((&xx + &yy)?, (&yy - &xx)?);
        let (plain_x, plain_y) = turned(&plain, (&xy - &yx)?)?;
        let (mirrored_x, mirrored_y) = turned(&mirrored, (&xy + &yx)?.neg()?)?;
        let none = vx.zeros_like()?;
        let kinds =
            [[&vx, &none], [&none, &vy], [&plain_x, &plain_y], [&mirrored_x.neg()?, &mirrored_y]];
        let kinds = kinds.iter().map(|parts| Tensor::cat(parts, 1)).collect::<Result<Vec<_>>>()?;
        let appearance = total((anchors(&layout.appearance)? * &sure)?)?;
        Ok(Self {
            from_first: (Tensor::cat(&[ux, uy], 2)? * 2.0)?,
            kinds: Tensor::stack(&kinds, 0)?,
            summary: (Tensor::cat(&[plain, mirrored, (appearance * 2.0)?], 2)? * 2.0)?,
        })
    }

    /// `[kinds, batch, count, n]`, for `count` rows from `start`.
    pub fn cell_features(&self, start: usize, count: usize) -> Result<Tensor> {
        matmul(
            &self.from_first.narrow(1, start, count)?.broadcast_left(Self::CELL_FEATURES)?,
            &self.kinds,
        )
    }
}
