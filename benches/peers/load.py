"""Starting a server, and sending it requests."""

import base64
import http.client
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

CLIENTS = 8


def bodies(photos: list[Path], count: int, size: int, keypoints: int, seed: int = 0) -> list[bytes]:
    """Requests in which no photo comes twice: each is a new random crop, saved as a JPEG."""
    random = np.random.default_rng(size + keypoints + seed)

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
def server(command: Callable[[int], list[str]]) -> Iterator[tuple[int, int, float]]:
    """Runs the command for a free port. Gives the port, the process id, and the seconds until it was ready."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment, start = os.environ | {"OPENBLAS_NUM_THREADS": "1"}, time.perf_counter()
    with subprocess.Popen(command(port), env=environment, stdout=sys.stderr, process_group=0) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{command(port)} did not start")
                time.sleep(0.02)
            yield port, process.pid, time.perf_counter() - start
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_ready(port: int) -> bool:
    try:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False
