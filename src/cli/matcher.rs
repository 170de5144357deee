//! `edsgm`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser};

use super::{keypoint_file, print};
use crate::draw::{self, Panel};
use crate::matching::{MatchOptions, Matcher, Pair};
use crate::scene::{Limits, Part, Photo, Point, Rect, Scene, SceneError};
use crate::serve::{ServeConfig, serve};
use crate::store::{DEFAULT_MODEL, Runtime, SavedModel};

const DRAWING_HEIGHT: u32 = 512;

/// Finds which keypoint of one photo matches which of another.
#[derive(Parser)]
#[command(name = "edsgm", version)]
enum Command {
    /// Serve POST /match over HTTP.
    Serve(ServeConfig),
    /// Match two photos, and print the JSON that the server would answer.
    Match(Match),
}

#[derive(Args)]
struct Match {
    source_image: PathBuf,
    target_image: PathBuf,
    /// The source's keypoints in pixels: JSON such as [[x, y], ...], or a CSV or TSV table.
    #[arg(long, value_name = "FILE")]
    source_keypoints: PathBuf,
    /// The target's keypoints.
    #[arg(long, value_name = "FILE")]
    target_keypoints: PathBuf,
    /// The source's crop [default: the keypoints' extent plus a margin].
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    source_bbox: Option<Rect>,
    /// The target's crop.
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    target_bbox: Option<Rect>,
    #[command(flatten)]
    options: MatchOptions,
    /// Draw the matches into this picture.
    #[arg(long, value_name = "FILE.png")]
    draw: Option<PathBuf>,
    /// A built-in model (edsgm-dinov2, edsgm-vgg16) or a model folder.
    #[arg(long, env = "EDSGM_MODEL", default_value = DEFAULT_MODEL, value_name = "NAME|DIR")]
    model: PathBuf,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    limits: Limits,
}

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Serve(config) => serve(config),
        Command::Match(command) => command.run(),
    }
}

fn parse_box(text: &str) -> Result<Rect, &'static str> {
    serde_json::from_str(&format!("[{}]", text.trim().trim_matches(['[', ']'])))
        .map_err(|_| "expected four numbers: x0,y0,x1,y1")
}

impl Match {
    fn run(self) -> Result<()> {
        let saved = SavedModel::open(&self.model)?;
        let side = saved.config.image_size;
        let (source, target) = rayon::join(
            || self.read_side(&self.source_image, &self.source_keypoints, self.source_bbox, side),
            || self.read_side(&self.target_image, &self.target_keypoints, self.target_bbox, side),
        );
        let ((source, source_panel), (target, target_panel)) = (source?, target?);
        let matching = Matcher::new(&saved, &self.runtime)?.match_pair(&Pair {
            source,
            target,
            options: self.options,
        })?;
        if let (Some(path), Some(source), Some(target)) = (&self.draw, source_panel, target_panel) {
            draw::matching(&[source, target], &matching)?
                .save(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        print(&serde_json::to_string(&matching)?)
    }

    fn read_side(
        &self,
        image: &Path,
        keypoints: &Path,
        bbox: Option<Rect>,
        side: u32,
    ) -> Result<(Scene, Option<Panel>)> {
        let bytes =
            std::fs::read(image).with_context(|| format!("cannot open {}", image.display()))?;
        let points: Vec<Point> = keypoint_file::read(keypoints)?;
        let blame = |error: SceneError| {
            let file =
                if matches!(error.part, Part::Image | Part::Bbox) { image } else { keypoints };
            anyhow::anyhow!("{} ({}): {error}", file.display(), error.part)
        };
        let photo = Photo::open(&bytes, &self.limits).map_err(blame)?;
        let scene = Scene::new(&photo, &points, bbox, side, &self.limits).map_err(blame)?;
        let panel =
            self.draw.as_ref().map(|_| Panel::new(&photo, photo.bounds(), &points, DRAWING_HEIGHT));
        Ok((scene, panel.transpose()?))
    }
}
