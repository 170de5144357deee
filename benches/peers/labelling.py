"""Labelling from a few photos: edsgm against dlib's shape predictor and DeepLabCut.

A set is a folder with images/, and pool.json and test.json in COCO's keypoint format, with one object a photo.
Draw d takes k photos from position d * k of the pool, wrapping round. A contender learns from those alone, and labels
every test photo. A point's error is its distance from the truth, as a share of the longer side of the true points'
extent. Keypoints that no drawn photo has are left out, and a point that is not found is wrong.

Each draw's result is saved in --results, and the table shows all that is saved there for the named sets and draws.
So a contender that takes hours need not run again with the others.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from labellers import CONTENDERS, Example, read_coco, taught_keypoints

THRESHOLDS = (0.1, 0.05, 0.02)
HEADER = """\
| Set | Contender | Draws | PCK at 0.1 / 0.05 / 0.02 | Median error | Learning, s | Core-s | Photos/s | Photos/core-s |
|---|---|--:|--:|--:|--:|--:|--:|--:|"""


def write_draw(folder: Path, photos: int, draw: int, out: Path) -> None:
    pool = json.loads((folder / "pool.json").read_text())
    drawn = [pool["images"][(draw * photos + index) % len(pool["images"])] for index in range(photos)]
    images = [{**image, "file_name": str(folder / "images" / image["file_name"])} for image in drawn]
    ids = {image["id"] for image in images}
    annotations = [annotation for annotation in pool["annotations"] if annotation["image_id"] in ids]
    out.write_text(json.dumps({**pool, "images": images, "annotations": annotations}))


def errors(sources: list[Example], tests: list[Example], found: list[np.ndarray | None]) -> list[float]:
    """The error of every point that is scored, which is infinite for one that was not found."""
    taught = taught_keypoints(sources)
    result: list[float] = []
    for test, points in zip(tests, found, strict=True):
        present = ~np.isnan(test.points[:, 0])
        extent = np.ptp(test.points[present], axis=0).max()
        distances = np.linalg.norm(test.points - (np.nan if points is None else points), axis=1)
        result += np.where(np.isnan(distances), np.inf, distances / extent)[present & taught].tolist()
    return result


def core_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Gives a dictionary that is filled in when the block ends."""
    times: dict[str, float] = {}
    clock, cores = time.perf_counter(), core_seconds()
    yield times
    times.update(seconds=time.perf_counter() - clock, core_seconds=core_seconds() - cores)


def measure(contender: str, folder: Path, draw: int, arguments: argparse.Namespace) -> dict[str, Any]:
    tests = read_coco(folder / "test.json")
    with tempfile.TemporaryDirectory() as scratch:
        labels, workspace = Path(scratch, "labels.json"), Path(scratch, contender)
        write_draw(folder, arguments.photos, draw, labels)
        workspace.mkdir()
        labeller = CONTENDERS[contender](workspace, arguments)
        with timed() as learning:
            labeller.learn(labels)
        with timed() as labelling:
            found = labeller.label([test.photo for test in tests], [test.box for test in tests])
        scored = errors(read_coco(labels), tests, found)
    return {"learning": learning, "labelling": labelling, "test_photos": len(tests), "errors": scored}


def figures(draws: list[dict[str, Any]]) -> list[float]:
    """The table's figures for one set: accuracy over the points of all draws, and mean times."""
    pooled = np.concatenate([draw["errors"] for draw in draws])
    clocks = ("seconds", "core_seconds")
    return [
        *(100 * float(np.mean(pooled <= threshold)) for threshold in THRESHOLDS),
        100 * float(np.median(pooled)),
        *(float(np.mean([draw["learning"][clock] for draw in draws])) for clock in clocks),
        *(float(np.mean([draw["test_photos"] / draw["labelling"][clock] for draw in draws])) for clock in clocks),
    ]


def row(title: str, contender: str, draws: str, values: list[float]) -> str:
    pck = " / ".join(f"{value:.1f}" for value in values[: len(THRESHOLDS)])
    median, *speeds = values[len(THRESHOLDS) :]
    cells = [title, contender, draws, pck, f"{median:.2f}%", *(f"{speed:,.1f}" for speed in speeds)]
    return f"| {' | '.join(cells)} |"


def result_path(contender: str, folder: Path, draw: int, arguments: argparse.Namespace) -> Path:
    return arguments.results / f"{contender}-{folder.name}-from-{arguments.photos}-draw-{draw}.json"


def print_table(arguments: argparse.Namespace) -> None:
    print(HEADER)
    by_contender: dict[str, list[list[float]]] = {contender: [] for contender in CONTENDERS}
    for folder in arguments.sets:
        for contender, sets in by_contender.items():
            paths = [result_path(contender, folder, draw, arguments) for draw in range(arguments.draws)]
            if draws := [json.loads(path.read_text()) for path in paths if path.exists()]:
                sets.append(figures(draws))
                print(row(folder.name, contender, str(len(draws)), sets[-1]))
    for contender, sets in by_contender.items():
        if len(sets) == len(arguments.sets) > 1:
            print(row("**Mean**", contender, "", np.mean(sets, axis=0).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("sets", nargs="+", type=lambda text: Path(text).resolve(), metavar="DATA_DIR")
    add("--run", nargs="*", choices=CONTENDERS, default=list(CONTENDERS), help="with no names, only print the table")
    add("--photos", type=int, default=10, help="labelled photos in a draw (default: %(default)s)")
    add("--draws", type=int, default=2, help="(default: %(default)s)")
    add("--results", type=Path, default=Path("target/labelling"), help="(default: %(default)s)")
    add("--edsgm", type=Path, default=Path("target/release/edsgm"), help="(default: %(default)s)")
    add("--deeplabcut-epochs", type=int, default=200, help="(default: %(default)s, as in DeepLabCut)")
    add("--deeplabcut-bfloat16", action="store_true", help="faster on a CPU with AVX-512 BF16 or AMX")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    for contender in arguments.run:
        for folder in arguments.sets:
            for draw in range(arguments.draws):
                result = measure(contender, folder, draw, arguments)
                result_path(contender, folder, draw, arguments).write_text(json.dumps(result))
    print_table(arguments)


if __name__ == "__main__":
    main()
