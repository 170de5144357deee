"""Runs edsgm and the peer servers in turn, on the same distinct photos, and prints one table."""

import argparse
import base64
import http.client
import io
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from engines import CORES, ENGINES, vgg16_backbones
from matplotlib.figure import Figure
from PIL import Image

CLIENTS = 8
OURS = {
    "edsgm": [],
    "edsgm-avx2": [],
    "edsgm-f32": ["--precision", "f32"],
    "edsgm-vgg16": ["--model", "edsgm-vgg16"],
}
# A pair's whole DINOv2-small at 224 px.
GIGA_OPERATIONS = 24.5


def bodies(photos: list[Path], count: int, size: int, keypoints: int) -> list[bytes]:
    """Requests in which no photo comes twice: each is a new random crop, saved as a JPEG."""
    random = np.random.default_rng(size + keypoints)

    def side() -> dict[str, object]:
        image, width, height = Image.open(photos[random.integers(len(photos))]).convert("RGB"), size, size * 3 // 4
        x0, y0, x1, y1 = (np.array([0, 0, 0.8, 0.8]) + random.uniform(0, 0.2, 4)) * np.tile(image.size, 2)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1)))
        # Grain gives an enlarged photo the file size of a real one.
        grainy = pixels.clip(4, 250) - 4 + random.integers(0, 9, (height, width, 1), dtype=np.uint8)
        jpeg = io.BytesIO()
        Image.fromarray(grainy).save(jpeg, "JPEG", quality=90)
        points = random.uniform(0.1, 0.9, (keypoints, 2)) * [width, height]
        return {"image": base64.b64encode(jpeg.getvalue()).decode(), "keypoints": points.round(1).tolist()}

    return [json.dumps({"source": side(), "target": side()}).encode() for _ in range(count)]


def latencies(port: int, requests: list[bytes]) -> list[float]:
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    for body in requests:
        start = time.perf_counter()
        connection.request("POST", "/match", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
        times.append(time.perf_counter() - start)
        if response.status != 200 or not json.loads(answer)["matches"]:
            raise RuntimeError(f"{response.status}: {answer!r}")
    return times


def throughput(port: int, requests: list[bytes]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda client: latencies(port, requests[client::CLIENTS]), range(CLIENTS)))
    return len(requests) / (time.perf_counter() - start)


@contextmanager
def server(name: str, edsgm: Path) -> Iterator[tuple[int, int, float]]:
    """Gives the port, the process id, and the seconds until it was ready."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | ({"EDSGM_CPU": "avx2"} if name == "edsgm-avx2" else {})
    if name in ENGINES:
        command = [sys.executable, str(Path(__file__).with_name("server.py")), name, str(port)]
    else:
        command = [str(edsgm), "serve", "--listen", f"127.0.0.1:{port}", *OURS[name]]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{name} did not start")
                time.sleep(0.02)
            yield port, process.pid, time.perf_counter() - start
        finally:
            process.kill()


def is_ready(port: int) -> bool:
    try:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False


def resident_mb(pid: int) -> float:
    """The most that the process has held."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def arithmetic_limit() -> float:
    """All cores' int8 GOP/s, from the fastest product that the kernels benchmark measures."""
    command = ["cargo", "bench", "--quiet", "--bench", "kernels"]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(report)
    return CORES * max(map(float, re.findall(r"(\d+) GOP/s", report)))


def plot(rates: dict[str, float], path: Path) -> None:
    names = sorted(rates, key=rates.__getitem__)
    figure = Figure((7, 0.35 * len(names) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if name in OURS else "tab:gray" for name in names]
    axes.bar_label(axes.barh(names, [rates[name] for name in names], color=colours), fmt="%.1f", padding=3)
    axes.set_xlabel(f"pairs a second, {CLIENTS} clients, {CORES} cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edsgm", type=Path, default=Path("target/release/edsgm"))
    parser.add_argument("--photos", type=Path, default=Path("examples"), help="a folder of JPEG photos to crop from")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each server; medians are printed")
    parser.add_argument("--pairs", type=int, default=160, help="requests in each throughput run")
    parser.add_argument("servers", nargs="*", default=[*OURS, *ENGINES], help="ratios are to the first")
    parser.add_argument("--plot", type=Path, help="draw the pairs a second into this file")
    arguments = parser.parse_args()

    limit = arithmetic_limit()
    photos = sorted(arguments.photos.glob("*.jpg"))
    ordinary = bodies(photos, arguments.pairs + 40, 500, 10)
    large, dense = bodies(photos, 5, 4000, 10), bodies(photos, 3, 500, 1000)
    figures: dict[str, list[list[float]]] = {name: [] for name in arguments.servers}
    for _ in range(arguments.rounds):
        for name, turns in figures.items():
            with server(name, arguments.edsgm) as (port, pid, ready):
                throughput(port, ordinary[:16])
                alone = statistics.median(latencies(port, ordinary[16:40]))
                rate, memory = throughput(port, ordinary[40:]), resident_mb(pid)
                others = [1e3 * statistics.median(latencies(port, requests)) for requests in (large, dense)]
                turns.append([rate, 1e3 * alone, *others, memory, ready])

    print("| Server | Pairs/s | First ÷ this | One client, ms | 12 MP, ms | 1,000 points, ms | MB | Ready, s |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    medians = {name: np.median(turns, axis=0) for name, turns in figures.items()}
    for name, (rate, *rest, ready) in medians.items():
        cells = [name, f"{rate:.1f}", f"{medians[arguments.servers[0]][0] / rate:.2f}"]
        print("|", " | ".join([*cells, *(f"{value:.0f}" for value in rest), f"{ready:.2f}"]), "|")
    if "edsgm" in medians:
        share = medians["edsgm"][0] * GIGA_OPERATIONS / limit
        print(f"\nedsgm serves at {share:.0%} of the int8 arithmetic limit of {limit:.0f} GOP/s.")
    if "edsgm-vgg16" in medians:
        for name, run in vgg16_backbones().items():
            alone = 1e3 * statistics.median(timeit.repeat(run, number=1, repeat=15))
            ratio = alone / medians["edsgm-vgg16"][1]
            print(f"VGG16 alone on {name}: {alone:.0f} ms a pair, {ratio:.2f} times edsgm-vgg16's whole request.")
    if arguments.plot:
        plot({name: row[0] for name, row in medians.items()}, arguments.plot)


if __name__ == "__main__":
    main()
