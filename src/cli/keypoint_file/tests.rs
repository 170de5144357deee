use serde_json::{Value, json};

use super::*;

const POINTS: [Point; 2] = [[112.5, 80.0], [140.0, 82.0]];

fn read(text: &str, object: Option<&str>) -> Result<Keypoints> {
    Keypoints::of(
        &LabelFile::parse(text.as_bytes(), "labels.json")?,
        Path::new("photos/b/Cat.JPG"),
        object,
    )
}

fn coco(more: &[Value]) -> String {
    let own = json!({"id": 7, "image_id": 2, "category_id": 1, "keypoints": [112.5, 80, 2, 0, 0, 0, 140, 82, 1], "bbox": [10, 20, 200, 100]});
    let other =
        json!({"id": 8, "image_id": 1, "category_id": 1, "keypoints": [1, 2, 2, 3, 4, 2, 5, 6, 2]});
    json!({
        "images": [{"id": 1, "file_name": "a/cat.jpg"}, {"id": 2, "file_name": "b\\cat.jpg", "width": 300, "height": 200}],
        "annotations": ([&[own, other], more].concat()),
        "categories": [{"id": 1, "name": "cat", "keypoints": ["Left eye", "nose", "Right eye"]}],
    })
    .to_string()
}

#[test]
fn every_form_gives_the_same_points() {
    for text in [
        "[[112.5, 80], [140, 82]]",
        r#"[["112.5", "80"], ["140", "82"]]"#,
        r#"{"keypoints": [{"x": 112.5, "y": 80}, {"Y": 82, "X": 140}]}"#,
        r#"[[112.5, 80], {"x": 140, "y": 82}]"#,
        "112.5,80\n140,82",
        "[draft]\n[2 of 3]\n112.5,80\n140,82",
        "112,5 80,0\n140,0 82,0",
        "112,5;80\r\n\r\n;\r\n140;82\r\n",
        "1.125e+02   8.0e+01\n 140 82\n",
        "# x y\n112.5 80\n# the other eye\n140 82\n",
        "Points of photo 7; left first\n\nid,Y,X (px)\n0,80,112.5\n1,82,140\n",
        "y_px,x_px\n80,112.5\n82,140\n",
        "Eyes (x, y)\nid,x,y\n1,112.5,80\n2,140,82\n",
        "X (px),Y (px),x_error\n112.5,80,1\n140,82,1\n",
        "x,y,from,to\n112.5,80,x axis,y axis\n140,82,,\n",
        "x,y\n(px),(px)\n112.5,80\n140,82\nMeasured by me\n",
        "row,col\n80,112.5\n82,140\n",
        " ,Label,X,Y\n1,cat.jpg,112.5,80\n2,cat.jpg,140,82\n",
        "#,x,y,visible\n1,112.5,80,0\n# 2,5,5,1\n3,140,82,1\n",
        "x,y\n\"112,5\",80\n140,82,\n",
        "x,y\r112.5,80\r140,82\r",
        "[[112.5, 80, 2], [140, 82, 1]]",
        "index,axis-0,axis-1\n0.0,80,112.5\n1.0,82,140\n",
        "axis-0,axis-1,axis-2\n3,80,112.5\n3,82,140\n",
        "x (mm),y (mm),x (px),y (px)\n1,2,112.5,80\n3,4,140,82\n",
        "posX,posY,z\n112.5,80,0.3\n140,82,-0.1\n",
        "image_id,x,y\n7,112.5,80\n7,140,82\n",
        " ,Label,X,Y\n1,dog.jpg:01,5,6\n2,cat.jpg:02,112.5,80\n3,cat.jpg:03,140,82\n",
        "dog.jpg,5,6\ncat.jpg,112.5,80\ncat.jpg,140,82\n",
        "image,x,y\ndog.jpg,5,6\n,7,8\ncat.jpg,112.5,80\n,140,82\n",
        r#"[{"x": 112.5, "y": 80, "image": "cat.jpg"}, {"x": 5, "y": 6, "image": "dog.jpg"}, {"x": 140, "y": 82, "image": "cat.jpg"}]"#,
        "version: 1\nn_points:  2\n{\n113.5 81\n141 83\n}\n",
    ] {
        let Keypoints { points, names, .. } = read(text, None).unwrap();
        assert_eq!((&points[..], names.len()), (&POINTS[..], 0), "{text:?}");
    }
}

#[test]
fn names_carry_through() {
    let point = |label, point: Point| json!({"label": label, "points": [point], "shape_type": "point", "group_id": null});
    let shapes = json!([point("Left eye", POINTS[0]), {"label": "head", "points": [[0, 0], [9, 9]], "shape_type": "rectangle"}, point("Right eye", POINTS[1])]);
    for text in [
        r#"[{"x": 112.5, "y": 80, "name": "Left eye"}, {"x": 140, "y": 82, "Label": "Right eye"}]"#,
        "Left eye\t112.5\t80\nRight eye\t140\t82\n",
        "photo,x,y,Name\ncat.jpg,112.5,80,Left eye\ncat.jpg,140,82,Right eye\n",
        "photo;Teil;x;y\ncat.jpg;Left eye;112,5;80\ncat.jpg;Right eye;140;82\n",
        &json!({"shapes": shapes}).to_string(),
        &coco(&[]),
        &coco(&[json!({"id": 1, "image_id": 2, "category_id": 5, "bbox": [1, 2, 3, 4]})]),
        &coco(&[json!({"id": 1, "image_id": 2, "category_id": 1, "keypoints": [1, 2]})]),
        &coco(&[]).replace("0,0,0,", "NaN,NaN,0,").replace("112.5", "\"112.5\""),
        &coco(&[]).replace("[112.5,80,2,0,0,0,140,82,1]", "[[112.5,80],[0,0],[140,82]]"),
        &coco(&[]).replace("\"image_id\":2", "\"image_id\":2.0"),
        "name,x,y\nLeft eye,112.5,80\nnose,,\near,-1,-1\nchin,NA,NA\nRight eye,140,82\n",
        "name,x,y,visibility\nLeft eye,112.5,80,2\nnose,0,0,0\near,5,6,0\nRight eye,140,82,1\n",
        "name,x,y,visible\nLeft eye,112.5,80,yes\nnose,0,0,FALSE\nRight eye,140,82,y\n",
        "image,Left eye_x,Left eye_y,nose_x,nose_y,Right eye_y,Right eye_x\ndog.jpg,1,2,3,4,5,6\ncat.jpg,112.5,80,,,82,140\n",
        "track,frame_idx,Left eye.x,Left eye.y,Left eye.score,Right eye.x,Right eye.y\nt,0,112.5,80,0.9,140,82\n",
        "Left eye,112.5,80,cat.jpg,300,200\nRight eye,140,82,cat.jpg,300,200\n",
        "Left eye,112.5,80,cat.jpg,300,200,\nRight eye,140,82,cat.jpg,300,200,\n",
        "scorer,,,me,me,me,me\nbodyparts,,,Left eye,Left eye,Right eye,Right eye\ncoords,,,x,y,x,y\nlabeled-data,a,cat.jpg,1,2,3,4\nlabeled-data,b,cat.jpg,112.5,80,140,82\n",
        "<dataset><images><image file='cat.jpg'><box top='1' left='2' width='3' height='4'><part name='Left eye' x='112.5' y='80'/><part name='Right eye' x='140' y='82'/></box></image></images></dataset>",
        r#"[{"x": 50, "y": 25, "keypointlabels": ["Left eye"], "original_width": 225, "original_height": 320}, {"x": 62.222222, "y": 25.625, "keypointlabels": ["Right eye"]}]"#,
    ] {
        let Keypoints { points, names, .. } = read(text, None).unwrap();
        assert_eq!(
            (&points[..], &names[..]),
            (&POINTS[..], &["Left eye", "Right eye"].map(String::from)[..]),
            "{text:?}"
        );
    }
}

#[test]
fn a_row_is_never_taken_for_a_header_and_absent_points_keep_their_places() -> Result<()> {
    assert_eq!(read("name,x,y,visible\nX,30,40,y\nB,50,60,y\n", None)?.names, ["X", "B"]);
    assert_eq!(read("[null, [1, 2], [NaN, NaN], [3, 4]]", None)?.names, ["1", "3"]);
    assert_eq!(read("nan nan\n1 2\n", None)?.slots, [1]);
    Ok(())
}

#[test]
fn a_box_that_is_flat_or_only_the_extent_is_no_crop() -> Result<()> {
    for bbox in ["[112,80,28,2]", "[100,80,72,0]", "[0,0,0,0]"] {
        assert_eq!(read(&coco(&[]).replace("[10,20,200,100]", bbox), None)?.bbox, None, "{bbox}");
    }
    Ok(())
}

#[test]
fn a_long_file_is_parsed_once_under_any_spelling_even_if_it_is_damaged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let text = coco(&[]) + &" ".repeat(SHORT_FILE_BYTES as usize);
    std::fs::create_dir(path("sub"))?;
    std::fs::write(path("good.json"), &text)?;
    std::fs::write(path("bad.json"), &text[1..])?;
    let reader = KeypointReader::default();
    let first = reader.open(&path("good.json"))?;
    assert!(Arc::ptr_eq(&first, &reader.open(&path("sub/../good.json"))?));
    assert!(reader.open(&path("bad.json")).is_err());
    std::fs::write(path("bad.json"), &text)?;
    assert!(reader.open(&path("sub/../bad.json")).is_err());
    Ok(())
}

#[test]
fn one_of_several_objects_must_be_chosen() {
    let text = coco(&[
        json!({"id": 9, "image_id": "2", "category_id": 1, "keypoints": [9, 9, 2, 0, 0, 0, 0, 0, 0]}),
    ]);
    assert!(read(&text, None).unwrap_err().to_string().contains("ids 7, 9"));
    let Keypoints { points, bbox, labelled_size, .. } = read(&text, Some("7")).unwrap();
    assert_eq!(
        (&points[..], bbox, labelled_size),
        (&POINTS[..], Some([10.0, 20.0, 210.0, 120.0].into()), Some([300, 200]))
    );
}

#[test]
fn coco_labels_go_only_to_their_own_photo_or_a_copy() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    for (name, bytes) in [("b", "own"), ("a/b", "nested"), ("copy/b", "own"), ("other/b", "dog")] {
        std::fs::create_dir_all(path(name))?;
        std::fs::write(path(name).join("cat.jpg"), bytes)?;
    }
    let file =
        LabelFile::parse(coco(&[]).replace("a/cat", "a/b/cat").as_bytes(), path("labels.json"))?;
    let count = |photo| Ok(Keypoints::of(&file, &path(photo), None)?.points.len());
    let counts: Result<Vec<_>> = ["b/cat.jpg", "a/b/cat.jpg"].map(count).into_iter().collect();
    assert_eq!(counts?, [2, 3]);
    let file = LabelFile::parse(coco(&[]).as_bytes(), path("labels.json"))?;
    let read = |photo| Keypoints::of(&file, &path(photo), None);
    assert_eq!(read("copy/b/cat.jpg")?.points, POINTS);
    assert!(read("other/b/cat.jpg").unwrap_err().to_string().contains("another photo"));
    Ok(())
}

#[test]
fn doubtful_files_are_refused_with_the_place() {
    for (text, cause) in [
        ("0,112,80\n1,140,82", "line 1 does not hold exactly two"),
        ("x,y\n112,80\n140,\n", "line 3: it lacks a number"),
        ("1l2,80\n140,82\n", "line 1 does not hold exactly two"),
        ("x,y\n112,5,80\n", "line 2: it has more cells"),
        ("x\ty\n1,234\t80\n", "separator of thousands"),
        ("name,x,y\neye,112,80\nTotal,112,80\n", "line 3: it is a total"),
        ("name,x,y\n#1,112,80\nnose,140,82\n", "line 2 may be a comment"),
        ("0,1\n112,80\n", "pandas"),
        ("image,x,y\na.jpg,112,80\nb.jpg,140,82\n", "none of its images is named"),
        ("frame,x,y\n1,112,80\n2,140,82\n", "several frames or slices"),
        (" ,Label,X,Y,Slice\n1,cat.jpg,112,80,1\n2,cat.jpg,140,82,2\n", "several frames or slices"),
        ("axis-0,axis-1,axis-2\n0,80,112\n1,82,140\n", "several frames or slices"),
        ("specimen,x,y\nwing,112,80\nleg,140,82\n", "none of its images is named"),
        ("id,name,x,y\n1,eye,1,2\n1,ear,3,4\n2,eye,5,6\n2,ear,7,8\n", "ids 1, 2"),
        ("name,X (µm),Y (µm)\neye,112,80\n", "X (µm)"),
        ("image,a_x,a_y,b_x,b_y\n,mm,mm,mm,mm\ncat.jpg,112,80,140,82\n", "unit of length"),
        ("nose,,chin,\nx,y,x,y\n112,80,140,82\n", "several of its columns are titled x"),
        ("X,Y,X.1,Y.1\n112,80,140,82\n", "several of its columns are titled x"),
        (" ,Label,X\n1,cat.jpg,112\n2,cat.jpg,140\n", "line 1 names only one"),
        ("x,y\n112,80\n140;82\n", "line 3"),
        (r#"{"shapes": [{"points": [[1, 2]], "shape_type": "dot"}]}"#, "`shape_type` is \"dot\""),
        ("x_mm,y_mm\n112,80\n", "unit of length"),
        ("x,y,unit\n112,80,cm\n", "unit of length"),
        ("id,X1,Y1,X2,Y2\ncat.jpg,112,80,140,82\n", "ml-morph"),
        ("[[0, 112, 80], [1, 140, 82]]", "item 0"),
        ("LM=3\n1 2\n3 4\nIMAGE=cat.jpg\n", "bottom edge"),
        ("n_points: 3\n{\n1 2\n3 4\n}\n", "`n_points` is 3"),
        ("<annotations><image/></annotations>", "CVAT"),
        ("filename,region_shape_attributes\ncat.jpg,1\n", "VIA"),
        (r#"{"cat.jpg1": {"regions": []}}"#, "VIA"),
        (
            r#"{"images": [{"id": 1, "file_name": "cat.jpg"}], "annotations": [], "categories": []}"#,
            "`annotations` is empty",
        ),
        ("// eyes\n[[1, 2]]", "not valid JSON"),
        ("[[1, 2], [3, 4, 2]]", "item 1"),
        (r#"{"shapes": []}"#, "no labelled keypoints"),
        (r#"{"shapes": [{"points": [[1, 2], [3, 4]], "shape_type": "line"}]}"#, "no point shapes"),
        (&coco(&[]).replace("cat.jpg", "dog.jpg"), "none of its images is named \"Cat.JPG\""),
        (&coco(&[]).replace("b\\\\", "c/"), "several of its images"),
        ("", "no rows"),
    ] {
        let error = format!("{:#}", read(text, None).unwrap_err());
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}
