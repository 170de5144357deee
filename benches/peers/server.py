"""The peer: what a Python user would put together, with no learned head.

FastAPI, Pillow, DINOv2-small at 224 px, cosine scores, Sinkhorn and SciPy's solver. It takes the
same JSON as edsgm. Usage: server.py ENGINE PORT
"""

import asyncio
import base64
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import uvicorn
from engines import CORES, ENGINES, SIDE, normalised
from fastapi import FastAPI, Request
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

GRID = SIDE // 14


def crop(side: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The crop's pixels, and the keypoints in it from 0 to 1."""
    image = Image.open(io.BytesIO(base64.b64decode(side["image"])))
    points, size = np.array(side["keypoints"], dtype=np.float32), np.array(image.size)
    margin = 0.2 * np.ptp(points, axis=0) + 16
    box = np.array(side.get("bbox") or [*(points.min(0) - margin), *(points.max(0) + margin)])
    low, high = box[:2].clip(0, size), box[2:].clip(0, size)
    wanted = size * SIDE / (high - low)
    image.draft("RGB", (int(wanted[0]), int(wanted[1])))
    scale = np.array(image.size) / size
    (x0, y0), (x1, y1) = low * scale, np.minimum(high * scale, image.size)
    pixels = image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
    return np.asarray(pixels), (points - low) / (high - low)


def prepare(side: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    pixels, points = crop(side)
    return normalised(pixels), points


def sample(tokens: np.ndarray, points: np.ndarray) -> np.ndarray:
    cells = tokens[1:].reshape(GRID, GRID, -1)
    place = (points * GRID - 0.5).clip(0, GRID - 1.001)
    (x, y), (right, down) = place.astype(int).T, (place % 1).T[:, :, None].astype(np.float32)
    top = cells[y, x] * (1 - right) + cells[y, x + 1] * right
    bottom = cells[y + 1, x] * (1 - right) + cells[y + 1, x + 1] * right
    features = top * (1 - down) + bottom * down
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True))


def answer(matrix: np.ndarray) -> dict[str, Any]:
    """The best one-to-one matches under a soft matching."""
    pairs = zip(*linear_sum_assignment(matrix, maximize=True), strict=True)
    return {"matches": [{"source": int(i), "target": int(j), "confidence": float(matrix[i, j])} for i, j in pairs]}


def serve(app: FastAPI, port: int) -> None:
    @app.get("/readyz")
    async def ready() -> str:
        return "ready"

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


def main() -> None:
    engine, app = ENGINES[sys.argv[1]](), FastAPI()
    # One more than the cores, so that decoding overlaps the backbone.
    pool, decoders = ThreadPoolExecutor(CORES + 1), ThreadPoolExecutor(CORES)

    def match(body: bytes) -> dict[str, Any]:
        request = json.loads(body)
        target = decoders.submit(prepare, request["target"])
        (first, first_points), (second, second_points) = prepare(request["source"]), target.result()
        tokens = engine(np.stack([first, second]))
        scores = sample(tokens[0], first_points) @ sample(tokens[1], second_points).T / 0.05
        matrix = np.exp(scores - logsumexp(scores, axis=1, keepdims=True))
        for _ in range(10):
            matrix /= matrix.sum(1, keepdims=True)
            matrix /= matrix.sum(0, keepdims=True)
        return answer(matrix)

    @app.post("/match")
    async def post_match(request: Request) -> dict[str, Any]:
        return await asyncio.get_running_loop().run_in_executor(pool, match, await request.body())

    serve(app, int(sys.argv[2]))


if __name__ == "__main__":
    main()
