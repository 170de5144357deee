//! Files and folders as each tool saves them, with the positions that they must give.

use std::path::Path;

use serde_json::{Value, json};

use super::{Project, to_hundredths};
use crate::annotations::{Annotations, Format, LabelFile, read, write};
use crate::scene::{Limits, Photo};

/// A line for each object: its photo, its category and its labelled keypoints.
fn lines(labels: &Annotations) -> Vec<String> {
    let mut lines = Vec::new();
    for photo in &labels.photos {
        assert!(photo.path.is_file(), "{} was not found", photo.path.display());
        for object in &photo.objects {
            let category = &labels.categories[object.category];
            let mut line =
                format!("{} {}", photo.path.file_name().unwrap().display(), category.name);
            for (name, label) in category.names_or_indices().iter().zip(object.labels()) {
                line.extend(label.map(to_hundredths).map(|[x, y]| format!(" {name}={x},{y}")));
            }
            lines.push(line);
        }
    }
    lines
}

fn read_lines(path: impl AsRef<Path>) -> Vec<String> {
    lines(&read(path).unwrap())
}

fn refusal(path: impl AsRef<Path>) -> String {
    read(path).map_or_else(|error| error.to_string(), |labels| labels.problems[0].to_string())
}

fn coco(file_names: &[&str]) -> Value {
    let images =
        file_names.iter().enumerate().map(|(id, name)| json!({"id": id, "file_name": name}));
    let annotations = (0..file_names.len())
        .map(|id| json!({"image_id": id, "category_id": 1, "keypoints": [id + 1, 9, 2]}));
    json!({
        "images": Vec::from_iter(images),
        "annotations": Vec::from_iter(annotations),
        "categories": [{"id": 1, "name": "cat", "keypoints": ["nose"]}],
    })
}

#[test]
fn photos_are_found_after_a_move_but_never_mistaken_for_namesakes() {
    let project = Project::new();
    for name in ["a.png", "B.PNG", "c.png", "d.png"] {
        project.photo(&format!("images/{name}"));
    }
    let names =
        ["C:\\old\\a.png", "/gone/b.png", "upload/0123abcd-c.png", "one/d.png", "two/d.png"];
    let labels = read(project.file("labels.json", coco(&names).to_string())).unwrap();
    let found = labels.photos.iter().map(|photo| photo.path.is_file());
    assert_eq!(Vec::from_iter(found), [true, true, true, false, false]);
}

#[test]
fn a_stored_size_is_understood_from_label_studio_and_explained_otherwise() {
    let project = Project::new();
    let jpeg = std::fs::read(project.photo("a.jpg")).unwrap();
    let turned =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let photo = project.file("a.jpg", [&jpeg[..2], turned, &jpeg[2..]].concat());
    let photo = Photo::read(photo, &Limits::default()).unwrap();
    let mut file = coco(&["a.jpg"]);
    file["images"][0]["width"] = json!(200);
    file["images"][0]["height"] = json!(100);
    let check = |file: &Value| {
        read(project.file("a.json", file.to_string())).unwrap().photos[0].check_size(&photo)
    };
    assert!(check(&file).unwrap_err().to_string().contains("EXIF"));
    file["info"] = json!({"contributor": "Label Studio"});
    check(&file).unwrap();
}

#[test]
fn tps_counts_from_the_bottom_and_one_bad_specimen_spares_the_rest() {
    let project = Project::new();
    project.photo("a.png");
    project.photo("b.png");
    let text = "lm=3\r\n10,5 30\r\n-1 -1\r\n20. 90.\r\nCURVES=1\r\nPOINTS=1\r\n7 7\r\nIMAGE=C:\\wings\\a.png\r\nSCALE=0,01\r\n\
                LM=3\r\n1 2\r\nIMAGE=b.png\r\nLM=3\r\n1 2\r\n3 4\r\n5 6\r\nID=b\r\nLM=1\r\n1 2\r\nIMAGE=gone.png\r\n";
    let labels = read(project.file("wings.TPS", text)).unwrap();
    assert_eq!(
        lines(&labels),
        ["a.png object 0=10.5,70 2=20,10", "b.png object 0=1,98 1=3,96 2=5,94"]
    );
    assert_eq!(labels.photos[0].scale, Some(0.01));
    let problems = format!("{:?}", labels.problems);
    assert!(
        ["curves", "has 1 points", "gone.png"].iter().all(|it| problems.contains(it)),
        "{problems}"
    );

    // ml-morph's table of the same landmarks counts from the bottom too.
    let table = project.file("wings.csv", "id,X1,Y1,X2,Y2,X3,Y3\nb.png,1,2,3,4,5,6\n");
    assert_eq!(read_lines(table), ["b.png object 1=1,98 2=3,96 3=5,94"]);
}

#[test]
fn a_yolo_dataset_gives_its_names_and_subsets() {
    let project = Project::new();
    for name in ["images/train/a.png", "images/train/empty.png", "images/val/b.png"] {
        project.photo(name);
    }
    project.file("labels/train/a.txt", "1 0.5 0.5 1 1 0.1 0.2 -1 -1\n0 0.5 0.5 1 1\n");
    project.file("labels/val/b.txt", "0.0 0.5 0.5 0.5 0.5 0.25 0.5 0.5 0.25\n");
    project.file("val.txt", "./images/val/b.png\n");
    project.file(
        "set.yaml",
        "path: /elsewhere\ntrain: ../images/train\nval: val.txt\nkpt_shape: [2, 2]\nnames:\n  0: cat\n  1: no\nkpt_names:\n  0: [x, y]\n",
    );
    let labels = read(project.0.path()).unwrap();
    assert_eq!(lines(&labels), ["a.png no 0=20,20", "b.png cat x=50,50 y=100,25"]);
    assert_eq!(labels.photos[2].subset.as_deref(), Some("val"));
    assert_eq!(labels.photos[2].objects[0].bbox, Some([50.0, 25.0, 150.0, 75.0].into()));
    assert!(labels.problems[0].message.contains("line 2: it has a box but no keypoints"));
    assert_eq!(read_lines(project.path("labels/val/b.txt")), ["b.png cat x=50,50 y=100,25"]);
    std::fs::remove_file(project.path("set.yaml")).unwrap();
    assert!(refusal(project.path("labels/val/b.txt")).contains("kpt_shape"));
}

#[test]
fn a_deeplabcut_project_gives_individuals_unique_parts_and_the_skeleton() {
    let project = Project::new();
    project.file("config.yaml", "scorer: me\nskeleton:\n- - ear\n  - nose\n");
    for video in ["one", "two"] {
        project.photo(&format!("labeled-data/{video}/img.png"));
    }
    project.file(
        "labeled-data/one/CollectedData_me.csv",
        "scorer,,,me,me,me,me,me,me\nindividuals,,,m1,m1,m2,m2,single,single\nbodyparts,,,nose,nose,nose,nose,cup,cup\ncoords,,,x,y,x,y,x,y\nlabeled-data,one,img.png,1,2,,,5,6\n",
    );
    project.file(
        "labeled-data/two/CollectedData_me.csv",
        "scorer;me;me;me;me\nbodyparts;ear;ear;nose;nose\ncoords;x;y;x;y\nlabeled-data\\two\\img.png;7,5;8;9;10\n",
    );
    project.file("labeled-data/two/CollectedData_me.h5", b"\x89HDF");
    project.file("labeled-data/two/machinelabels.csv", "not read");
    project.file("labeled-data/three/CollectedData_me.h5", b"\x89HDF");
    for path in [project.path("."), project.path("config.yaml")] {
        let labels = read(path).unwrap();
        assert_eq!(
            lines(&labels),
            [
                "img.png object nose=1,2",
                "img.png single cup=5,6",
                "img.png object ear=7.5,8 nose=9,10"
            ]
        );
        assert_eq!(labels.photos[0].objects[0].track.as_deref(), Some("m1"));
        assert!(labels.photos[1].path.ends_with("two/img.png"));
        assert_eq!(labels.categories[0].skeleton, [[0, 1]]);
        assert!(matches!(&labels.problems[..], [only] if only.message.contains("HDF5")));
    }
}

#[test]
fn labelme_points_with_no_group_go_to_their_rectangles() {
    let project = Project::new();
    let point =
        |label: &str, x: u32| json!({"label": label, "points": [[x, 50]], "shape_type": "point"});
    let rectangle = |x: u32| json!({"label": "fly", "points": [[x + 90, 90], [x, 10]], "shape_type": "rectangle"});
    let points = [point("head", 10), point("tail", 150), point("head", 110), point("tail", 50)];
    let file = |name: &str, shapes: &[Value]| {
        project.photo(&format!("{name}.png"));
        let image = format!("{}.png", name.rsplit('/').next().unwrap());
        project.file(
            &format!("{name}.json"),
            json!({"imagePath": image, "shapes": shapes}).to_string(),
        )
    };
    file("a", &[&points[..], &[rectangle(0), rectangle(100)]].concat());
    file("more/b", &points[..2]);
    assert!(refusal(file("c", &points)).contains("several objects"));
    assert_eq!(
        read_lines(project.0.path()),
        [
            "a.png fly head=10,50 tail=50,50",
            "a.png fly head=110,50 tail=150,50",
            "b.png fly head=10,50 tail=150,50"
        ]
    );
}

#[test]
fn label_studio_gives_the_last_annotation_in_pixels() {
    let project = Project::new();
    project.photo("my cat.png");
    let value = |x: u32| json!({"x": x, "y": 50, "width": 0.3, "keypointlabels": ["nose"], "original_width": 200, "original_height": 100});
    let annotation = |x, is_skipped| json!({"was_cancelled": is_skipped, "result": [{"type": "keypointlabels", "value": value(x)}]});
    let image = "/data/upload/3/0123abcd-my%20cat.png";
    let annotations = [annotation(1, false), annotation(10, false), annotation(2, true)];
    let full = json!([{"data": {"img": image}, "annotations": annotations, "predictions": [7]}]);
    let short = json!([{"img": image, "kp-1": [value(1)]}, {"img": image, "kp-1": [value(10)]}]);
    for file in [full, short] {
        assert_eq!(
            read_lines(project.file("export.json", file.to_string())),
            ["my cat.png object nose=20,50"]
        );
    }
}

#[test]
fn a_table_is_converted_from_its_unit_or_refused() {
    let project = Project::new();
    project.photo("a.png");
    let table = |text: &str| project.file("a.csv", text);
    for text in [
        "x (%),y (%)\n10,20\n50,5.5",
        "x_norm,y_norm\n0.1,0.2\n0.5,0.055",
        "x,y (up)\n20,80\n100,94.5",
    ] {
        assert_eq!(read_lines(table(text)), ["a.png object 0=20,20 1=100,5.5"], "{text}");
    }
    assert!(refusal(table(" ,X,Y\n1,2.819,1.403\n2,3.431,1.444")).contains("inches"));
    assert!(refusal(table("x,y\n0.1,0.2\n0.5,0.6")).contains("normalised"));
    assert_eq!(read_lines(table("x (px),y (px)\n2.5,1\n3,1")), ["a.png object 0=2.5,1 1=3,1"]);
}

#[test]
fn lengths_that_could_pass_for_pixels_are_refused() {
    let project = Project::new();
    let tiff = |description: &str| {
        let file = std::fs::File::create(project.path("a.tif")).unwrap();
        let mut encoder = tiff::encoder::TiffEncoder::new(file).unwrap();
        let mut image = encoder.new_image::<tiff::encoder::colortype::Gray8>(2000, 100).unwrap();
        image.encoder().write_tag(tiff::tags::Tag::ImageDescription, description).unwrap();
        image.write_data(&vec![0; 2000 * 100]).unwrap();
    };
    let table = |text: &str| project.file("a.csv", text);
    tiff("ImageJ=1.54f\nunit=micron\n");
    assert!(refusal(table(" ,X,Y\n1,400.5,20\n2,300,30")).contains("in \"micron\""));
    let wanted = ["a.tif object 0=400.5,20 1=300,30"];
    assert_eq!(read_lines(table(" ,X (px),Y (px)\n1,400.5,20\n2,300,30")), wanted);
    tiff("ImageJ=1.54f\nunit=pixel\n");
    assert_eq!(read_lines(table(" ,X,Y\n1,400.5,20\n2,300,30")), wanted);
    assert!(refusal(table(" ,X,Y\n1,70.5,20\n2,60,30")).contains("inches"));

    let tps = "LM=2\n0.31 0.5\n2.5 1\nIMAGE=a.tif\n";
    assert!(refusal(project.file("a.tps", tps)).contains("scaled or aligned"));
    let lines = read_lines(project.file("a.tps", format!("{tps}SCALE=1")));
    assert_eq!(lines, ["a.tif object 0=0.31,99.5 1=2.5,99"]);
}

#[test]
fn a_folder_of_files_for_single_photos_is_read_whole() {
    let project = Project::new();
    project.photo("imgs/a.png");
    project.photo("imgs/b.png");
    project.file("README.txt", "Faces");
    project.file("annot/a.pts", "version: 1\nn_points: 1\n{\n11 21\n}");
    project.file("annot/b.json", "[[30, 40]]");
    assert_eq!(read_lines(project.0.path()), ["b.png object 0=30,40", "a.png object 0=10,20"]);
}

#[test]
fn formats_that_are_not_read_are_named() {
    let dicom = [&[0; 128][..], b"DICM"].concat();
    for (name, bytes, cause) in [
        ("a.h5", &b"\x89HDF\r\n"[..], "DeepLabCut keeps a .csv"),
        ("a.slp", b"\x89HDF\r\n", "SLEAP"),
        ("a", &dicom, "DICOM"),
        ("a.xlsx", b"PK\x03\x04", "Excel"),
        ("a.csv", b"name,x,y\ncaf\xe9,1,2", "save it as UTF-8"),
    ] {
        let error = LabelFile::parse(bytes, name).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn names_for_cvat_start_from_the_photos_own_folder() {
    let project = Project::new();
    project.photo("photos/a/1.png");
    project.photo("photos/b/1.png");
    let labels =
        read(project.file("in.json", coco(&["photos/a/1.png", "photos/b/1.png"]).to_string()))
            .unwrap();
    for (format, name) in [(Format::Coco, "../photos/b/1.png"), (Format::Cvat, "b/1.png")] {
        write(&labels, project.path("out/labels.json"), Some(format)).unwrap();
        let file: Value =
            serde_json::from_slice(&std::fs::read(project.path("out/labels.json")).unwrap())
                .unwrap();
        assert_eq!(file["images"][1]["file_name"], name);
        assert_eq!(file["annotations"][0]["segmentation"], json!([]));
    }
}
