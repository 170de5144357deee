//! Times each call through each interface: `cargo bench --bench interfaces`.

mod server;
mod timing;

/// The gRPC messages and client that `build.rs` generates.
mod proto {
    tonic::include_proto!("edsgm.v1");
}

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use edsgm::annotations::Category;
use edsgm::labelling::Source;
use edsgm::matching::{MatchOptions, Matcher, Pair};
use edsgm::scene::{Limits, Overview, Photo, Point, Scene};
use edsgm::store::{DEFAULT_MODEL, Runtime};
use proto::matcher_client::MatcherClient;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use reqwest::blocking::multipart::{Form, Part};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::json;
use server::{EDSGM, Server};
use timing::time;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Match,
    Transfer,
    Set,
}

struct Side {
    file: String,
    bytes: Vec<u8>,
    points: Vec<Point>,
}

fn main() -> Result<()> {
    #[allow(deprecated, reason = "ring is the provider that the library uses")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let (server, folder, matcher) = (
        Server::start()?,
        tempfile::tempdir()?,
        Matcher::load(DEFAULT_MODEL, &Runtime::default())?,
    );
    let (url, mut rng) =
        (format!("http://{}", server.address), rand::rngs::ChaCha8Rng::seed_from_u64(0));
    let pairs = ["jpg", "png"]
        .into_iter()
        .flat_map(|format| [3, 30, 300, 2048].map(|count| ("match", Call::Match, format, count)));
    let transfers = [3, 30, 300, 2048].map(|count| ("transfer", Call::Transfer, "jpg", count));
    let sets = [30, 300].map(|count| ("set of 10", Call::Set, "jpg", count));
    println!(
        "| Call | Photos | Keypoints | Library | JSON | Multipart | gRPC | Command | `eval` |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    for (name, call, format, count) in pairs.chain(transfers).chain(sets) {
        let side = |index: usize| -> Result<Side> {
            let count = if call == Call::Transfer && index == 1 { 0 } else { count };
            let points =
                Vec::from_iter((0..count).map(|_| [(); 2].map(|()| rng.random_range(0.0..512.0))));
            let path = folder.path().join(format!("{index}.{format}"));
            image::open(["examples/astronaut.jpg", "examples/hopper.jpg"][index % 2])?
                .brighten(index as i32)
                .save(&path)?;
            std::fs::write(path.with_extension("json"), json!(points).to_string())?;
            Ok(Side { file: format!("{index}.{format}"), bytes: std::fs::read(path)?, points })
        };
        let sides =
            (0..if call == Call::Set { 10 } else { 2 }).map(side).collect::<Result<Vec<_>>>()?;
        let [json, form] = http(&url, call, &sides)?;
        let times = [
            library(&matcher, call, &sides)?,
            json,
            form,
            grpc(&url, call, &sides)?,
            command(folder.path(), call, &sides)?,
        ];
        let eval = (call == Call::Match).then(|| eval(folder.path(), &sides)).transpose()?;
        let cell = |seconds: f64| format!("{:.0}", 1e3 * seconds);
        println!(
            "| {name} | {format} | {count} | {} | {} |",
            times.map(cell).join(" | "),
            eval.map(cell).unwrap_or_default()
        );
    }
    Ok(())
}

fn library(matcher: &Matcher, call: Call, sides: &[Side]) -> Result<f64> {
    let (size, limits) = (matcher.info().image_size, Limits::default());
    let scene = |side: &Side| {
        Scene::new(&Photo::open(&side.bytes, &limits)?, &side.points, None, size, &limits)
    };
    let source = |side: &Side| {
        let points = Vec::from_iter(side.points.iter().copied().map(Some));
        Source::new(Photo::open(&side.bytes, &limits)?.into_owned(), &points, None, &limits)
    };
    time(|| {
        match call {
            Call::Match => drop(matcher.match_pair(&Pair {
                source: scene(&sides[0])?,
                target: scene(&sides[1])?,
                options: MatchOptions::default(),
            })?),
            Call::Transfer => drop(matcher.transfer(
                &matcher.learn(
                    &Category::unnamed(sides[0].points.len()),
                    &[source(&sides[0])?],
                    &mut (),
                )?,
                &Overview::new(&Photo::open(&sides[1].bytes, &limits)?, None)?,
            )?),
            Call::Set => drop(
                matcher.match_set(&sides.par_iter().map(scene).collect::<Result<Vec<_>, _>>()?)?,
            ),
        }
        Ok(())
    })
}

fn http(url: &str, call: Call, sides: &[Side]) -> Result<[f64; 2]> {
    let (client, url) =
        (Client::new(), url.to_owned() + ["/match", "/transfer", "/match/set"][call as usize]);
    let send = |request: RequestBuilder| Ok(request.send()?.error_for_status()?.bytes()?);
    let all = Vec::from_iter(sides.iter().map(|side| json!({"image": base64_simd::STANDARD.encode_to_string(&side.bytes), "keypoints": side.points})));
    let body = if call == Call::Set {
        json!({"images": all})
    } else {
        json!({"source": all[0], "target": all[1]})
    }
    .to_string();
    let form = || {
        sides.iter().enumerate().fold(Form::new(), |form, (index, side)| {
            let prefix = if call == Call::Set { "" } else { ["source_", "target_"][index] };
            let form = form.part(format!("{prefix}image"), Part::bytes(side.bytes.clone()));
            if side.points.is_empty() {
                form
            } else {
                form.text(format!("{prefix}keypoints"), json!(side.points).to_string())
            }
        })
    };
    Ok([
        time(|| {
            send(client.post(&url).header("content-type", "application/json").body(body.clone()))
        })?,
        time(|| send(client.post(&url).multipart(form())))?,
    ])
}

fn grpc(url: &str, call: Call, sides: &[Side]) -> Result<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut client = MatcherClient::new(
        runtime.block_on(tonic::transport::Channel::from_shared(url.to_owned())?.connect())?,
    );
    let side = |side: &Side| proto::Side {
        image: side.bytes.clone().into(),
        keypoints: side.points.iter().map(|&[x, y]| proto::Point { x, y }).collect(),
        bbox: None,
    };
    time(|| {
        let [source, target] = [0, 1].map(|index| Some(side(&sides[index])));
        Ok(match call {
            Call::Match => runtime
                .block_on(client.r#match(proto::MatchRequest {
                    source,
                    target,
                    ..Default::default()
                }))
                .map(drop),
            Call::Transfer => runtime
                .block_on(client.transfer(proto::TransferRequest {
                    source,
                    target,
                    ..Default::default()
                }))
                .map(drop),
            Call::Set => {
                runtime
                    .block_on(client.match_set(proto::MatchSetRequest {
                        images: sides.iter().map(side).collect(),
                    }))
                    .map(drop)
            }
        }?)
    })
}

fn run(command: &mut Command) -> Result<f64> {
    time(|| {
        let output = command.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
}

fn command(folder: &Path, call: Call, sides: &[Side]) -> Result<f64> {
    let (name, flags): (_, &[_]) = match call {
        Call::Match => ("match", &["--source-keypoints", "0.json", "--target-keypoints", "1.json"]),
        Call::Transfer => ("transfer", &["--source-keypoints", "0.json"]),
        Call::Set => ("match-set", &[]),
    };
    run(Command::new(EDSGM)
        .current_dir(folder)
        .arg(name)
        .args(sides.iter().map(|side| &side.file))
        .args(flags))
}

/// On a dataset of this one pair.
fn eval(folder: &Path, sides: &[Side]) -> Result<f64> {
    let images = sides.iter().map(|side| json!({"id": side.file, "file_name": side.file}));
    let keypoints =
        |side: &Side| Vec::from_iter(side.points.iter().flat_map(|&[x, y]| [x, y, 2.0]));
    let annotations = sides
        .iter()
        .map(|side| json!({"image_id": side.file, "category_id": 1, "keypoints": keypoints(side)}));
    let file = json!({"images": Vec::from_iter(images), "annotations": Vec::from_iter(annotations), "categories": [{"id": 1, "name": "person"}]});
    std::fs::write(folder.join("test.json"), file.to_string())?;
    run(Command::new(env!("CARGO_BIN_EXE_edsgm-train")).current_dir(folder).args([
        "eval",
        "--data",
        "test.json",
    ]))
}
