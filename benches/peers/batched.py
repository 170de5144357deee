"""The peer for a GPU: PyTorch in bf16 with fused attention, dynamic batching, and decoding on all cores.

Like the other peers it has no learned head. Usage: batched.py DEVICE PORT REPLICAS
REPLICAS is the number of these servers that share the machine's cores.
"""

import asyncio
import json
import multiprocessing
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from engines import CORES, torch_backbone
from fastapi import FastAPI, Request
from server import GRID, answer, crop, serve

MOST_PAIRS = 64
# A pair's pixels as bytes, [2, side, side, 3], and each side's points from 0 to 1.
Decoded = tuple[np.ndarray, list[np.ndarray]]


def decode(body: bytes) -> Decoded:
    request = json.loads(body)
    pixels, points = zip(crop(request["source"]), crop(request["target"]), strict=True)
    return np.stack(pixels), list(points)


def worker(device: str, compiled: bool) -> Callable[[list[Decoded]], list[np.ndarray]]:
    """A function from decoded pairs to their soft matchings."""
    import torch
    from torch.nn import functional

    backbone = torch_backbone(device, torch.bfloat16)
    mean, deviation = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], device=device)

    def forward(pixels: torch.Tensor, points: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        tokens = backbone(((pixels - mean) / deviation).permute(0, 3, 1, 2).bfloat16())
        maps = tokens[:, 1:].float().mT.unflatten(2, (GRID, GRID))
        sampled = functional.grid_sample(maps, 2 * points[:, None] - 1, padding_mode="border", align_corners=False)
        features = functional.normalize(sampled[:, :, 0], dim=1)
        matrix = ((features[0::2].mT @ features[1::2] - 1) / 0.05).exp() * real[0::2, :, None] * real[1::2, None]
        for axis in (2, 1) * 10:
            matrix = matrix / (matrix.sum(axis, keepdim=True) + 1e-30)
        return matrix

    network = torch.compile(forward, mode="reduce-overhead", dynamic=False) if compiled else forward

    def run(pairs: list[Decoded]) -> list[np.ndarray]:
        sides = [points for _, both in pairs for points in both]
        padded = np.zeros((len(sides), max(map(len, sides)), 3), np.float32)
        for row, points in zip(padded, sides, strict=True):
            row[: len(points), :2], row[: len(points), 2] = points, 1
        photos = torch.from_numpy(np.concatenate([pixels for pixels, _ in pairs])).to(device)
        places = torch.from_numpy(padded).to(device)
        with torch.inference_mode():
            matrices = network(photos, places[..., :2], places[..., 2]).cpu().numpy()
        return [matrix[: len(a), : len(b)] for matrix, (_, (a, b)) in zip(matrices, pairs, strict=True)]

    return run


def main() -> None:
    decoders = ProcessPoolExecutor(max(CORES // int(sys.argv[3]), 1), multiprocessing.get_context("spawn"))
    run = worker(sys.argv[1], compiled=False)
    waiting: asyncio.Queue[tuple[Decoded, asyncio.Future[np.ndarray]]] = asyncio.Queue()

    async def batch_forever() -> None:
        while True:
            jobs = [await waiting.get()]
            jobs += [waiting.get_nowait() for _ in range(min(waiting.qsize(), MOST_PAIRS - 1))]
            for (_, reply), matrix in zip(jobs, await asyncio.to_thread(run, [pair for pair, _ in jobs]), strict=True):
                reply.set_result(matrix)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(batch_forever())
        yield
        task.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.post("/match")
    async def match(request: Request) -> dict[str, Any]:
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        waiting.put_nowait((await loop.run_in_executor(decoders, decode, await request.body()), reply))
        matrix = await reply
        return answer(matrix)

    serve(app, int(sys.argv[2]))


if __name__ == "__main__":
    main()
