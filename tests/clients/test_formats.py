"""What edsgm writes, through other tools' own readers, and what those tools write, through edsgm."""

import json
import shutil
import subprocess

import datumaro
import numpy as np
import pytest
import sleap_io
from conftest import BINARY, ROOT
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

NAMES = ["left eye", "nose", "鼻"]
ABSENT = [0, 0, 0]
# Each object's photo, and its x, y and visibility for each keypoint.
OBJECTS = [
    ("astronaut.jpg", [[203.5, 101, 2], [224, 126.25, 1], [240, 150, 2]]),
    ("astronaut.jpg", [[400, 300, 2], ABSENT, [450.75, 380, 2]]),
    ("hopper.jpg", [ABSENT, [265, 225, 2], [300, 590, 2]]),
]


def edsgm(folder, *arguments):
    result = subprocess.run([BINARY, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def folder(tmp_path):
    """Two photos in `images`, and `labels.csv` with OBJECTS."""
    shutil.copytree(ROOT / "examples", tmp_path / "images", ignore=lambda _, names: set(names) - dict(OBJECTS).keys())
    rows = ["image,object,category,name,x,y,visibility"]
    for number, (photo, keypoints) in enumerate(OBJECTS):
        for name, (x, y, visibility) in zip(NAMES, keypoints, strict=True):
            rows.append(f"images/{photo},{number},face,{name},{x},{y},{visibility}")
    (tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    return tmp_path


def coco_objects(path):
    coco = COCO(path)
    assert [category["keypoints"] for category in coco.cats.values()] == [NAMES]
    return [
        (coco.imgs[it["image_id"]]["file_name"].rsplit("/")[-1], np.reshape(it["keypoints"], (-1, 3)).tolist())
        for it in coco.anns.values()
    ]


def import_in_datumaro(path):
    """Datumaro needs the file in `annotations`, under a name that says its task."""
    (path.parent / "annotations").mkdir()
    copy = shutil.copy(path, path.parent / "annotations/person_keypoints_default.json")
    return datumaro.Dataset.import_from(str(copy), "coco_person_keypoints")


def assert_positions(found):
    """`found` has x and y for each keypoint of each object, which are NaN where it is absent."""
    wanted = np.array([keypoints for _, keypoints in OBJECTS], dtype=float)
    wanted[wanted[..., 2] == 0] = np.nan
    np.testing.assert_allclose(found, wanted[..., :2], atol=0.01)


def test_pycocotools_loads_and_scores_coco(folder):
    edsgm(folder, "convert", "labels.csv", "labels.json")
    assert coco_objects(folder / "labels.json") == OBJECTS

    truth = COCO(folder / "labels.json")
    scoring = COCOeval(truth, truth.loadRes([it | {"score": 1} for it in truth.anns.values()]), "keypoints")
    scoring.params.kpt_oks_sigmas = np.full(len(NAMES), 0.05)
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("name", ["coco", "cvat"])
def test_datumaro_imports_coco_and_its_export_reads_back(folder, name):
    edsgm(folder, "convert", "labels.csv", "labels.json", "--format", name)
    dataset = import_in_datumaro(folder / "labels.json")
    items = sorted(dataset, key=lambda item: item.id)
    # CVAT looks for a frame whose name ends with the item's id.
    start = "images/" if name == "coco" else ""
    assert [item.id for item in items] == [f"{start}astronaut", f"{start}hopper"]
    assert dataset.categories()[datumaro.AnnotationType.points][0].labels == NAMES
    shapes = [it for item in items for it in item.annotations if isinstance(it, datumaro.Points)]
    found = [np.c_[np.reshape(it.points, (-1, 2)), [flag.value for flag in it.visibility]].tolist() for it in shapes]
    # Datumaro keeps no order within an item.
    assert sorted(found) == sorted(keypoints for _, keypoints in OBJECTS)

    dataset.export(str(folder / "export"), "coco_person_keypoints")
    edsgm(folder, "convert", "export", "again.json")
    assert sorted(coco_objects(folder / "again.json")) == OBJECTS


@pytest.mark.parametrize(
    ("name", "load"),
    [("coco", sleap_io.load_coco), ("deeplabcut", sleap_io.load_dlc_project), ("yolo", sleap_io.load_ultralytics)],
)
def test_sleap_io_loads(folder, name, load):
    edsgm(folder, "convert", "labels.csv", name, "--format", name)
    labels = load(str(folder / name))
    assert [len(frame.instances) for frame in labels] == [2, 1]
    order = [labels.skeleton.index(name) for name in NAMES]
    assert_positions([instance.numpy()[order] for frame in labels for instance in frame.instances])


def test_the_coco_that_sleap_io_writes_is_read(folder):
    edsgm(folder, "convert", "labels.csv", "labels.json")
    sleap_io.save_coco(sleap_io.load_coco(str(folder / "labels.json")), str(folder / "sleap.json"))
    edsgm(folder, "convert", "sleap.json", "again.json")
    photos, keypoints = zip(*coco_objects(folder / "again.json"), strict=True)
    assert list(photos) == [photo for photo, _ in OBJECTS]
    keypoints = np.array(keypoints, dtype=float)
    assert_positions(np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan))


def test_every_reader_opens_what_transfer_writes(folder):
    points = ROOT / "examples/astronaut.json"
    out = folder / "labels.json"
    edsgm(folder, "transfer", "images/astronaut.jpg", "images/hopper.jpg", "--source-keypoints", points, "--out", out)
    coco = COCO(out)
    [image], [annotation] = coco.imgs.values(), coco.anns.values()
    assert (out.parent / image["file_name"]).samefile(folder / "images/hopper.jpg")
    keypoints = np.reshape(annotation["keypoints"], (-1, 3))
    assert (
        len(keypoints) == len(coco.cats[annotation["category_id"]]["keypoints"]) == len(json.loads(points.read_text()))
    )

    [item] = import_in_datumaro(out)
    [shape] = [it for it in item.annotations if isinstance(it, datumaro.Points)]
    np.testing.assert_allclose(shape.points, keypoints[:, :2].ravel(), atol=0.01)
    [frame] = sleap_io.load_coco(str(out))
    sure = keypoints[:, 2] > 0
    assert sure.any()
    np.testing.assert_allclose(frame.instances[0].numpy()[sure], keypoints[sure, :2], atol=0.01)
