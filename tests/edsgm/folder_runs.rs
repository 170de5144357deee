//! A run over a folder loses no work, and one bad file fails alone.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use edsgm::store::{DEFAULT_MODEL, SavedModel};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::{examples, targets, toy_photo, write};
use crate::harness::{Run, edsgm, signal, trainer, wait_until};

/// A source with its keypoints, and toy photos in `photos/a` and `photos/b`.
struct Project {
    folder: TempDir,
    photos: usize,
}

impl Project {
    fn new(photos: usize) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap(), photos };
        let points = toy_photo(&project.path("source.png"), 1000);
        write(&project.path("source.json"), json!(points).to_string());
        for index in 0..photos {
            let subfolder = if index < photos / 2 { "a" } else { "b" };
            toy_photo(&project.path(&format!("photos/{subfolder}/{index:02}.png")), index as u64);
        }
        project
    }

    /// Enough photos for a run to be caught well before its end.
    fn long() -> Self {
        Self::new(24)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn transfer(&self, flags: &[&str]) -> Command {
        let mut command = edsgm("transfer");
        command.args(["source.png", "photos", "--source-keypoints", "source.json"]).args(flags);
        command.current_dir(&self.folder).env("RAYON_NUM_THREADS", "1");
        command
    }

    fn to_file(&self) -> Command {
        self.transfer(&["--out", "labels.json"])
    }

    /// Starts a run, and waits until its journal holds `lines` more than before.
    fn start(&self, mut command: Command, lines: usize) -> Child {
        let wanted = self.journal_lines() + lines;
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| {
            assert_eq!(child.try_wait().unwrap(), None, "the run ended too soon");
            self.journal_lines() >= wanted
        });
        child
    }

    fn interrupt(&self, command: Command, name: &str) -> Output {
        let child = self.start(command, 3);
        signal(&child, name);
        child.wait_with_output().unwrap()
    }

    /// The command, with its journal in `cache` and its backbone still in the real cache.
    fn with_own_cache(&self, mut command: Command) -> Command {
        let real_cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let real_cache = real_cache.unwrap_or(std::env::home_dir().unwrap().join(".cache"));
        let hub = std::env::var_os("HF_HOME").map_or(real_cache.join("huggingface"), PathBuf::from);
        command.env("HF_HOME", hub).env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    fn cached_journals(&self) -> Vec<DirEntry> {
        self.path("cache/edsgm").read_dir().into_iter().flatten().flatten().collect()
    }

    fn journal_lines(&self) -> usize {
        fs::read_to_string(self.path(JOURNAL)).unwrap_or_default().matches('\n').count()
    }

    fn labels(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("labels.json")).unwrap()).unwrap()
    }

    /// The labels of a run that nothing has disturbed.
    fn undisturbed(&self) -> Value {
        self.transfer(&["--out", "/dev/stdout"]).json()
    }

    fn files_in(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

const JOURNAL: &str = ".labels.json.progress";

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Runs a command to its end, and gives how many photos it took from an earlier run.
fn resumed(mut command: Command) -> usize {
    let output = command.output().unwrap();
    let log = stderr(&output);
    assert!(output.status.success(), "{log}");
    let Some((before, _)) = log.split_once(" of them in an earlier run") else { return 0 };
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

fn length(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

/// The command, unable to make any file longer than `blocks` of 512 bytes, as on a full disk.
fn on_a_full_disk(command: &Command, blocks: usize) -> Command {
    let mut limited = Command::new("sh");
    limited.arg("-c").arg(format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"")).arg("sh");
    limited.arg(command.get_program()).args(command.get_args());
    limited.current_dir(command.get_current_dir().unwrap());
    limited
}

#[test]
fn a_run_that_is_stopped_or_killed_goes_on_to_the_same_labels() {
    let project = Project::long();
    let command = || project.transfer(&["--out", "labels.json", "--draw", "drawn"]);
    for name in ["INT", "TERM"] {
        let output = project.interrupt(command(), name);
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains("the same command goes on"), "{}", stderr(&output));
        let labels = project.labels();
        assert!(length(&labels["images"]) >= 3);
        assert_eq!(length(&labels["images"]) + length(&labels["skipped"]), project.photos);
    }
    let before = project.labels();
    assert_eq!(project.interrupt(command(), "KILL").status.signal(), Some(9));
    assert_eq!(project.labels(), before);
    let journal = fs::read_to_string(project.path(JOURNAL)).unwrap();

    assert_eq!(resumed(command()), journal.matches("{\"photo\"").count());
    assert_eq!(project.labels(), project.undisturbed());
    assert_eq!(
        project.files_in(""),
        ["drawn", "labels.json", "photos", "source.json", "source.png"]
    );
    let drawings = project.files_in("drawn");
    assert_eq!(drawings.iter().filter(|name| name.ends_with(".jpg")).count(), project.photos);
    command().fails_with("--force");
}

#[test]
fn a_run_to_stdout_goes_on_too() {
    let project = Project::long();
    let command = || project.with_own_cache(project.transfer(&[]));
    let mut child = command().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let has_work = |journal: &DirEntry| journal.metadata().is_ok_and(|it| it.len() > 0);
    wait_until(|| project.cached_journals().iter().any(has_work));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(resumed(command()) > 0);
    assert!(project.cached_journals().is_empty());
}

#[test]
fn a_list_of_pairs_goes_on_too() {
    let project = Project::new(0);
    let mut list = "source_image,source_keypoints,target_image,target_keypoints\n".to_owned();
    for seed in 0..3 {
        let points = toy_photo(&project.path(&format!("{seed}.png")), seed);
        write(&project.path(&format!("{seed}.json")), json!(points).to_string());
        list += &format!("source.png,source.json,{seed}.png,{seed}.json\n");
    }
    write(&project.path("pairs.csv"), list);
    let command = || {
        let mut command = project.with_own_cache(edsgm("match"));
        command.flag("--pairs", project.path("pairs.csv"));
        command
    };
    // The run stops at its first line, which nobody reads.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    command().stdout(writer).fails_with("Broken pipe");

    let mut points = toy_photo(&project.path("1.png"), 1);
    points.reverse();
    write(&project.path("1.json"), json!(points).to_string());
    let output = command().output().unwrap();
    assert!(stderr(&output).contains("Took 2 of the matchings"), "{}", stderr(&output));
    assert!(project.cached_journals().is_empty());
    let matches = |lines: &str| {
        Vec::from_iter(lines.lines().map(|line| targets(&serde_json::from_str(line).unwrap())))
    };
    let afresh = matches(&command().succeeds());
    assert_eq!(afresh.len(), 3);
    assert_eq!(matches(str::from_utf8(&output.stdout).unwrap()), afresh);
}

#[test]
fn a_format_of_several_files_replaces_only_the_runs_own() {
    let project = Project::new(2);
    let flags = ["--out", "project", "--format", "deeplabcut", "--draw", "drawn"];
    on_a_full_disk(&project.transfer(&flags), 16).fails_with("2 drawings are not");
    assert_eq!(resumed(project.transfer(&flags)), 2);
    assert_eq!(project.files_in("project"), ["config.yaml", "labeled-data"]);
    project.transfer(&flags[..4]).fails_with("--force");
    project.transfer(&flags[..4]).arg("--force").succeeds();

    let corrected = project.path("yolo/train/labels/a_00.txt");
    write(&corrected, "corrected by hand");
    project.transfer(&["--out", "yolo/data.yaml"]).fails_with("a_00.txt exists");
    assert_eq!(fs::read(&corrected).unwrap(), b"corrected by hand");
    assert_eq!(resumed(project.transfer(&["--out", "yolo/data.yaml", "--force"])), 2);
}

#[test]
fn a_second_signal_ends_the_run_at_once() {
    let project = Project::long();
    let child = project.start(project.to_file(), 1);
    // Both signals arrive while the process is suspended, so it cannot finish in between.
    for name in ["STOP", "INT", "TERM", "CONT"] {
        signal(&child, name);
    }
    assert!(child.wait_with_output().unwrap().status.signal().is_some());
    assert!(project.journal_lines() > 0);
}

#[test]
fn a_resumed_run_uses_nothing_of_a_changed_photo_source_or_model() {
    let project = Project::long();
    project.interrupt(project.to_file(), "KILL");
    let journal = fs::read(project.path(JOURNAL)).unwrap();
    let done = project.journal_lines();
    let again = |flags: &[&str]| {
        write(&project.path(JOURNAL), &journal);
        resumed(project.transfer(&[&["--out", "labels.json", "--force"], flags].concat()))
    };

    toy_photo(&project.path("photos/a/00.png"), 500);
    fs::rename(project.path("photos/a"), project.path("photos/renamed")).unwrap();
    assert_eq!(again(&[]), done - 1);
    assert_eq!(project.labels(), project.undisturbed());

    fs::remove_dir_all(project.path("photos/b")).unwrap();
    assert_eq!(again(&["--precision", "f32"]), 0);
    SavedModel::open(DEFAULT_MODEL).unwrap().save(project.folder.path()).unwrap();
    let weights_file = project.path("model.safetensors");
    let mut retrained =
        candle_core::safetensors::load(&weights_file, &candle_core::Device::Cpu).unwrap();
    let (_, weights) = retrained.iter_mut().min_by_key(|(name, _)| *name).unwrap();
    *weights = weights.affine(1.0, 0.01).unwrap();
    candle_core::safetensors::save(&retrained, &weights_file).unwrap();
    assert_eq!(again(&["--model", "."]), 0);
    let mut points = toy_photo(&project.path("source.png"), 1000);
    points[0][0] += 1.0;
    write(&project.path("source.json"), json!(points).to_string());
    assert_eq!(again(&[]), 0);
}

#[test]
fn labels_that_are_not_the_runs_own_outlive_an_interruption() {
    let project = Project::long();
    project.interrupt(project.to_file(), "INT");
    let corrected = project.labels().to_string() + " ";
    write(&project.path("labels.json"), &corrected);
    project.to_file().fails_with("--force");
    project.interrupt(project.transfer(&["--out", "labels.json", "--force"]), "INT");
    assert_eq!(fs::read_to_string(project.path("labels.json")).unwrap(), corrected);
}

#[test]
fn renaming_a_folder_during_a_run_costs_only_its_unread_photos() {
    let project = Project::long();
    let child = project.start(project.to_file(), 3);
    signal(&child, "STOP");
    project.to_file().fails_with("another run is writing it");
    fs::rename(project.path("photos/a"), project.path("photos/done")).unwrap();
    signal(&child, "CONT");
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && stderr(&output).contains("have moved"),
        "{}",
        stderr(&output)
    );
    let labels = project.labels();
    assert_eq!(labels["images"][0]["file_name"], "photos/a/00.png");
    assert!(length(&labels["images"]) >= 3 + project.photos / 2);
    assert_eq!(length(&labels["images"]) + length(&labels["skipped"]), project.photos);
}

#[test]
fn a_full_disk_destroys_nothing_and_fails_the_run() {
    let project = Project::new(4);
    write(&project.path("labels.json"), "corrected by hand");
    let command = || project.transfer(&["--out", "labels.json", "--force"]);
    for (blocks, cause) in [(1, "cannot save the progress"), (3, "cannot write labels.json")] {
        on_a_full_disk(&command(), blocks).fails_with(cause);
        assert_eq!(fs::read(project.path("labels.json")).unwrap(), b"corrected by hand");
        assert_eq!(
            project.files_in(""),
            [JOURNAL, "labels.json", "photos", "source.json", "source.png"]
        );
    }
    assert_eq!(resumed(command()), 4);

    let drawing = || project.transfer(&["--out", "other.json", "--draw", "drawn"]);
    on_a_full_disk(&drawing(), 16).fails_with("4 drawings are not");
    assert_eq!(project.files_in("drawn"), [".edsgm-drawings"]);
    assert_eq!(resumed(drawing()), 4);
    assert_eq!(project.files_in("drawn").len(), 1 + 4);
}

#[test]
fn every_picture_that_is_not_labelled_is_listed() {
    let project = Project::new(1);
    let jpeg = &examples()[1].bytes[..];
    let dicom = [&[0; 128][..], b"DICM"].concat();
    for (name, bytes) in [
        ("stereo.mpo", jpeg),
        ("no-extension", jpeg),
        (".hidden.jpg", jpeg),
        ("._stereo.mpo", b"a Mac's metadata"),
        ("notes.txt", b"BMI and P1 are not images"),
        ("grey.pgm", b"P5 1 1 255 \0"),
        ("IM0001", &dicom),
        ("raw.NEF", b"II*\0\x08\0\0\0"),
        ("cut.jpg", &jpeg[..5000]),
    ] {
        write(&project.path("photos").join(name), bytes);
    }
    write(&project.path("photos").join(OsStr::from_bytes(b"caf\xe9/latin.jpg")), jpeg);
    Command::new("mkfifo").arg(project.path("photos/pipe.jpg")).succeeds();

    let output = project.to_file().output().unwrap();
    assert!(stderr(&output).contains("Labelled 3 of 10 photos"), "{}", stderr(&output));
    let labels = project.labels();
    let wanted = [
        (".hidden.jpg", "hidden"),
        ("IM0001", "DICOM"),
        ("grey.pgm", "PGM"),
        ("raw.NEF", "NEF"),
        ("latin.jpg", "UTF-8"),
        ("cut.jpg", "cut off"),
        ("pipe.jpg", "not a regular file"),
    ];
    for (index, (name, cause)) in wanted.into_iter().enumerate() {
        let skipped = &labels["skipped"][index];
        assert!(skipped["file"].as_str().unwrap().ends_with(name), "{skipped}");
        assert!(skipped["error"].as_str().unwrap().contains(cause), "{skipped}");
        assert!(stderr(&output).contains(name));
    }
}

#[test]
fn a_working_folder_that_is_not_utf8_matters_only_where_the_labels_would_name_it() {
    let project = Project::new(0);
    let latin = project.folder.path().join(OsStr::from_bytes(b"caf\xe9"));
    toy_photo(&latin.join("photo.png"), 1);
    let run = |out: &str| {
        let mut command = edsgm("transfer");
        command.args(["../source.png", "photo.png", "--source-keypoints", "../source.json"]);
        command.flag("--out", out).current_dir(&latin);
        command
    };
    run("../labels.json").fails_with("needs a name in UTF-8");
    run("labels.json").succeeds();
}

#[test]
fn escape_codes_in_names_never_reach_the_terminal() {
    const NAME: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r";
    let project = Project::new(1);
    toy_photo(&project.path(&format!("photos/{NAME}.png")), 7);
    write(&project.path(&format!("photos/{NAME}.jpg")), "damaged");
    let mut commands =
        [project.transfer(&[]), edsgm("match-set"), trainer("inspect"), edsgm("serve")];
    commands[1].args([NAME, "source.png"]);
    commands[2].flag("--data", NAME);
    commands[3].flag("--device", NAME);
    for mut command in commands {
        let output = command.output().unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(shown.contains("2J"), "{shown}");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
}

#[test]
fn a_reader_that_has_gone_causes_no_panic() {
    let project = Project::new(1);
    write(&project.path("photos/cut.jpg"), "damaged");
    for (mut command, code) in [(project.to_file(), 0), (project.transfer(&[]), 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(code));
    }
    assert_eq!(length(&project.labels()["images"]), 1);
}
