"""Everything that needs a GPU, in one table: the checks, then the worker, server, labelling and training.

A step that fails gets a row that says why, the rest go on, and the exit code is 1.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from load import bodies, latencies, server
from senders import Senders

PRECISIONS = ["auto", "f32"]
# torch.compile takes half a minute for each batch size, so only these are compared.
COMPARED_PAIRS = (1, 64)
# What was measured, our result, and the peer's or the limit.
Row = tuple[str, str, str]


def output(*command: object) -> Any:
    result = subprocess.run([str(part) for part in command], stdout=subprocess.PIPE, text=True)
    if not result.stdout:
        raise RuntimeError(f"{command[1]} failed with status {result.returncode}; see the log above")
    return json.loads(result.stdout)


def verdict(passed: bool) -> str:
    return "ok" if passed else "FAILED"


def beside(what: str, ours: dict[str, float], peer: float) -> Iterator[Row]:
    """For rates, so that a ratio above one is in our favour."""
    for name, rate in ours.items():
        yield f"{what}, {name}", f"{rate:.4g} pairs/s", f"PyTorch {peer:.4g}; ratio {rate / peer:.2f}"


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.device = arguments, str(arguments.device)
        self.trainer, self.most_pairs = arguments.binaries / "edsgm-train", 1 if arguments.quick else 64
        self.photos = sorted(arguments.photos.glob("*.jpg"))
        self.timings: list[dict[str, Any]] = []

    def checks(self) -> Iterator[Row]:
        report = output(self.trainer, "check", "--device", self.device, "--most-pairs", self.most_pairs, "--json")
        yield from ((check["name"], verdict(check["passed"]), check["detail"]) for check in report["checks"])
        self.timings = [timing for timing in report["timings"] if timing["keypoints"] == 10]
        for timing in report["timings"]:
            what = "worker: {model}, {precision}, {pairs} pairs of {keypoints} keypoints".format(**timing)
            yield what, f"{timing['milliseconds']:.2f} ms", f"backbone {timing['backbone_milliseconds']:.2f} ms"

    def accuracy(self) -> Iterator[Row]:
        def mean(data: Path, device: str, precision: str) -> float:
            flags = ["--device", device, "--precision", precision]
            return float(output(self.trainer, "eval", "--data", data, "--json", *flags)["mean"])

        if not self.arguments.data:
            yield "accuracy", "not run", "name datasets with --data"
        for data in self.arguments.data:
            wanted = mean(data, "cpu", "f32")
            for precision in PRECISIONS:
                found = mean(data, self.device, precision)
                detail = f"{found:.2f}; the CPU's f32 {wanted:.2f}"
                yield f"accuracy on {data.name}, {precision}", verdict(abs(found - wanted) <= 0.3), detail

    def worker(self) -> Iterator[Row]:
        import batched

        run, pair = batched.worker(self.device, compiled=True), batched.decode(bodies(self.photos, 1, 500, 10)[0])
        timings = [timing for timing in self.timings if timing["model"] == "edsgm-dinov2"]
        for pairs in sorted({timing["pairs"] for timing in timings}.intersection(COMPARED_PAIRS)):
            seconds = statistics.median(timeit.repeat(partial(run, [pair] * pairs), number=1, repeat=13)[3:])
            ours = {each["precision"]: 1e3 * pairs / each["milliseconds"] for each in timings if each["pairs"] == pairs}
            yield from beside(f"worker against torch.compile, {pairs} pairs", ours, pairs / seconds)

    def serving(self) -> Iterator[Row]:
        processes, count, rounds = (1, 8, 1) if self.arguments.quick else (12, 96, 8)
        alone = bodies(self.photos, count, 500, 10)

        def measure(command: Callable[[int], list[str]], replicas: int) -> tuple[float, float]:
            """The pairs a second under load, and one client's median milliseconds."""
            with ExitStack() as stack, ThreadPoolExecutor(replicas) as starters:
                ports = list(starters.map(lambda _: stack.enter_context(server(command))[0], range(replicas)))
                return senders.rate(ports, rounds), 1e3 * statistics.median(latencies(ports[0], alone))

        def edsgm(precision: str, port: int) -> list[str]:
            flags = ["--device", self.device, "--precision", precision, "--listen", f"127.0.0.1:{port}"]
            return [str(self.arguments.binaries / "edsgm"), "serve", *flags]

        def pytorch(replicas: int, port: int) -> list[str]:
            return [sys.executable, str(Path(__file__).with_name("batched.py")), self.device, str(port), str(replicas)]

        with Senders(processes, self.photos, count) as senders:
            ours = {precision: measure(partial(edsgm, precision), 1) for precision in PRECISIONS}
            peers = {replicas: measure(partial(pytorch, replicas), replicas) for replicas in self.arguments.replicas}
        for replicas, (rate, milliseconds) in peers.items():
            yield f"POST /match, {replicas} × PyTorch", "", f"{rate:.4g} pairs/s; alone {milliseconds:.2f} ms"
        rates = {precision: rate for precision, (rate, _) in ours.items()}
        yield from beside("POST /match", rates, max(rate for rate, _ in peers.values()))
        for precision, (_, milliseconds) in ours.items():
            yield f"POST /match, one client, {precision}", f"{milliseconds:.2f} ms", ""

    def labelling(self) -> Iterator[Row]:
        def scores(data: Path, device: str, precision: str) -> Any:
            flags = ["--task", "label", "--device", device, "--precision", precision]
            return output(self.trainer, "eval", "--data", data, "--json", *flags)

        if not self.arguments.labelled:
            yield "labelling", "not run", "name datasets with --labelled"
        for data in self.arguments.labelled:
            found, usual = scores(data, self.device, "auto"), scores(data, "cpu", "auto")
            wanted = scores(data, "cpu", "f32")["mean"]
            detail = f"PCK {found['mean']:.2f}; the CPU's f32 {wanted:.2f}"
            yield f"labelling {data.name}", verdict(abs(found["mean"] - wanted) <= 1), detail
            for what, key in (("seconds to learn", "seconds_to_learn"), ("photos a second", "photos_a_second")):
                yield f"labelling {data.name}, {what}", f"{found[key]:.3g}", f"the CPU {usual[key]:.3g}"

    def training(self) -> Iterator[Row]:
        import training

        frozen, tuned = ("edsgm-dinov2", 24, 0, 100), ("edsgm-vgg16", 8, 11, 20)
        for run in [("edsgm-vgg16", 2, 11, 1)] if self.arguments.quick else [frozen, tuned]:
            ours = {"tuned" if run[2] else "frozen": training.ours(self.trainer, self.device, *run)}
            yield from beside(f"training {run[0]}", ours, training.pytorch(self.device, *run))

    def sanitizer(self) -> Iterator[Row]:
        if not (program := shutil.which("compute-sanitizer")) or self.device == "cpu":
            yield "compute-sanitizer", "not run", "it needs a GPU, and to be on the PATH"
            return
        check = [str(self.trainer), "check", "--device", self.device, "--most-pairs", "0"]
        status = subprocess.run([program, "--error-exitcode", "1", *check], stdout=sys.stderr).returncode
        yield "compute-sanitizer", verdict(status == 0), ""


def main() -> None:
    steps = ["checks", "accuracy", "worker", "serving", "labelling", "training", "sanitizer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try this script")
    parser.add_argument("--binaries", type=Path, default=Path("target/release"))
    parser.add_argument("--photos", type=Path, default=Path("examples"), help="a folder of JPEG photos to crop from")
    parser.add_argument("--data", type=Path, nargs="+", default=[], help="datasets on which to compare accuracy")
    parser.add_argument("--labelled", type=Path, nargs="+", default=[], help="datasets to learn from and label")
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 4], help="numbers of PyTorch servers to try")
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps, help="`worker` needs `checks` before it")
    parser.add_argument("--quick", action="store_true", help="the smallest sizes, whose timings mean little")
    arguments = parser.parse_args()

    bench, failed = Bench(arguments), False
    print("| What | edsgm | Beside |\n|---|---|---|")
    for step in arguments.steps:
        rows: list[Row] = []
        try:
            rows.extend(getattr(bench, step)())
        except Exception as error:
            rows.append((step, "FAILED", repr(error)))
        failed |= any(result == "FAILED" for _, result, _ in rows)
        print("".join(f"| {' | '.join(row)} |\n" for row in rows), end="", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
