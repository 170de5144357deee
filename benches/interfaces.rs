//! Times one pair through each interface: `cargo bench --bench interfaces`.

mod timing;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use edsgm::matching::{MatchOptions, Matcher, Pair};
use edsgm::scene::{Limits, Photo, Point, Scene};
use edsgm::store::{DEFAULT_MODEL, Runtime};
use rand::{Rng, SeedableRng};
use reqwest::blocking::multipart::{Form, Part};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::json;
use timing::time;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EDSGM: &str = env!("CARGO_BIN_EXE_edsgm");

fn main() -> Result<()> {
    let mut server = Command::new(EDSGM)
        .args(["serve", "--listen", "127.0.0.1:0"])
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log =
        BufReader::new(server.stderr.take().context("no log")?).lines().map_while(Result::ok);
    let address = log
        .find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()))
        .context("no address")?;
    log.find(|line| line.ends_with("ready"));
    let result = table(&format!("{address}/match"));
    server.kill()?;
    server.wait()?;
    result
}

fn table(url: &str) -> Result<()> {
    let (matcher, client, folder) =
        (Matcher::load(DEFAULT_MODEL, &Runtime::default())?, Client::new(), tempfile::tempdir()?);
    let send = |request: RequestBuilder| Ok(request.send()?.error_for_status()?.bytes()?);
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    println!(
        "| Photos | Keypoints | Library, ms | JSON | Multipart | `edsgm match` |\n|---|--:|--:|--:|--:|--:|"
    );
    for (format, count) in ["jpg", "png"]
        .into_iter()
        .flat_map(|format| [3, 30, 300, 2048].map(|count| (format, count)))
    {
        let mut side = |name: &str| -> Result<(Vec<u8>, Vec<Point>)> {
            let points: Vec<Point> =
                (0..count).map(|_| [(); 2].map(|()| rng.random_range(0.0..512.0))).collect();
            let path = folder.path().join(format!("{name}.{format}"));
            image::open(format!("examples/{name}.jpg"))?.save(&path)?;
            std::fs::write(path.with_extension("json"), json!(points).to_string())?;
            Ok((std::fs::read(path)?, points))
        };
        let sides = [side("astronaut")?, side("hopper")?];

        let library = time(|| {
            let scene = |(bytes, points): &(Vec<u8>, Vec<Point>)| {
                Scene::new(
                    &Photo::open(bytes, &Limits::default())?,
                    points,
                    None,
                    matcher.info().image_size,
                    &Limits::default(),
                )
            };
            matcher.match_pair(&Pair {
                source: scene(&sides[0])?,
                target: scene(&sides[1])?,
                options: MatchOptions::default(),
            })
        })?;
        let [source, target] = sides.each_ref().map(|(bytes, points)| json!({"image": base64_simd::STANDARD.encode_to_string(bytes), "keypoints": points}));
        let body = json!({"source": source, "target": target}).to_string();
        let json = time(|| {
            send(client.post(url).header("content-type", "application/json").body(body.clone()))
        })?;
        let multipart = time(|| {
            let form = ["source", "target"].into_iter().zip(&sides).fold(
                Form::new(),
                |form, (name, (bytes, points))| {
                    form.part(format!("{name}_image"), Part::bytes(bytes.clone()))
                        .text(format!("{name}_keypoints"), json!(points).to_string())
                },
            );
            send(client.post(url).multipart(form))
        })?;
        let command = time(|| {
            let mut command = Command::new(EDSGM);
            command.current_dir(&folder).args([
                "match",
                &format!("astronaut.{format}"),
                &format!("hopper.{format}"),
            ]);
            let output = command
                .args(["--source-keypoints", "astronaut.json", "--target-keypoints", "hopper.json"])
                .output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })?;
        println!(
            "| {format} | {count} | {} |",
            [library, json, multipart, command]
                .map(|seconds| format!("{:.0}", 1e3 * seconds))
                .join(" | ")
        );
    }
    Ok(())
}
