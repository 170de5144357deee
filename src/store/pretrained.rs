//! Where each backbone is published.

use std::fmt;

use crate::model::BackboneKind;

pub const FILE: &str = "model.safetensors";

/// A repository on the Hugging Face Hub, and what its weights file must be.
#[derive(Clone, Copy)]
pub struct Pretrained {
    pub owner: &'static str,
    pub name: &'static str,
    pub revision: &'static str,
    pub sha256: &'static str,
    /// The file's length.
    pub bytes: u64,
}

impl Pretrained {
    pub fn of(kind: BackboneKind) -> Self {
        match kind {
            BackboneKind::Dinov2Small => Self {
                owner: "facebook",
                name: "dinov2-small",
                revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
                sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
                bytes: 88_249_960,
            },
            BackboneKind::Dinov2Base => Self {
                owner: "facebook",
                name: "dinov2-base",
                revision: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
                sha256: "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
                bytes: 346_345_912,
            },
            BackboneKind::Vgg16 => Self {
                owner: "timm",
                name: "vgg16.tv_in1k",
                revision: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
                sha256: "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
                bytes: 553_432_986,
            },
        }
    }
}

impl fmt::Display for Pretrained {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}
