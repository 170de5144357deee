"""Writes head.json: the PyTorch statement of the head, in float64, on seeded inputs and weights.

Run from the repository's root: PYTHONPATH=benches/peers python tests/reference/head.py
"""

import json
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import Delaunay
from torch import Tensor
from torch_head import Batch, Head

CHANNELS, WIDTH = 384, 8
PAPER = {"geometry": False, "rounds": 2, "gate": "ratio", "intra": True, "cross": True, "mix_result": True}
# Head settings, whether points may go unmatched, and the two node counts.
CASES = [
    (PAPER, False, (5, 5)),
    (PAPER | {"gate": "sigmoid"}, False, (4, 7)),
    (PAPER | {"gate": "constant", "cross": False, "mix_result": False, "rounds": 1}, False, (1, 4)),
    (PAPER | {"geometry": True}, False, (6, 6)),
    (PAPER | {"geometry": True}, True, (5, 8)),
    (PAPER | {"geometry": True}, False, (34, 36)),
]


def noise(name: str, *shape: int) -> Tensor:
    """Values in -1..1 that the Rust test makes too, from a name and an index."""
    seed = sum((place + 1) * byte for place, byte in enumerate(name.encode()))
    index = torch.arange(int(np.prod(shape)), dtype=torch.int64) + seed
    return ((index * index * 31 + index * 7919) % 2003 / 1001 - 1).reshape(shape)


def weights(geometry: bool) -> dict[str, Tensor]:
    layers = {}
    if geometry:
        layers |= {"encoder.features": (WIDTH, CHANNELS), "encoder.position.hidden": (32, 4)}
        layers |= {"encoder.position.output": (WIDTH, 32), "encoder.edges.hidden": (16, 3)}
        layers |= {"encoder.edges.output": (4, 16)}
    for index in range(2):
        inputs = WIDTH if geometry or index else CHANNELS
        shapes = {"intra.message": (WIDTH, inputs), "intra.node": (WIDTH, inputs), "cross": (WIDTH, 2 * WIDTH)}
        shapes |= {"affinity": (WIDTH, WIDTH), "scorer.bearings": (WIDTH, 8), "scorer.node": (32, WIDTH + 15)}
        shapes |= {"scorer.cell": (32, 19), "scorer.score.hidden": (32, 32), "scorer.score.output": (1, 32)}
        layers |= {f"rounds.{index}.{name}": shape for name, shape in shapes.items()}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {f"rounds.{index}.scorer.mix_strength": (1,) for index in range(2)}
    return {name: noise(name, *shape) / shape[-1] ** 0.5 for name, shape in shapes.items()}


def spread_out(points: np.ndarray) -> np.ndarray:
    """The leftmost point, and then always the one farthest from those before it."""
    order = [int(points[:, 0].argmin())]
    while len(order) < len(points):
        order.append(int(np.linalg.norm(points[:, None] - points[order], axis=2).min(1).argmax()))
    return points[order]


def main() -> None:
    torch.set_default_dtype(torch.float64)
    random, cases = np.random.default_rng(0), []
    for settings, allow_unmatched, counts in CASES:
        n, config = counts[1], settings | {"width": WIDTH, "tau": 0.25, "sinkhorn_steps": 10}
        sizes = [CHANNELS, 2, 2, n]
        batch = Batch(*(torch.zeros(2, 1, n, size) for size in sizes), torch.zeros(2, 1, n), allow_unmatched)
        keypoints = [spread_out(random.uniform(0, [200, 100], (count, 2)).round(2)) for count in counts]
        for side, points in enumerate(keypoints):
            count, centred = len(points), points - points.mean(0)
            batch.features[side, 0, :count] = noise(f"side{side}", count, CHANNELS) / 10
            batch.shape[side, 0, :count] = torch.tensor(centred / max(np.sqrt((centred**2).sum(1).mean()), 1e-3))
            batch.in_crop[side, 0, :count] = torch.tensor(points / [200, 100])
            batch.real[side, 0, :count] = 1
            for a, b, c in Delaunay(points / [200, 100]).simplices if count > 2 else []:
                batch.adjacency[side, 0, [a, b, b, c, c, a], [b, a, c, b, a, c]] = 1
        matrix = Head(config, weights(config["geometry"])).forward(batch)[-1][0, : counts[0]]
        case = {"head": config, "allow_unmatched": allow_unmatched, "keypoints": [k.tolist() for k in keypoints]}
        cases.append(json.dumps(case | {"matrix": matrix.round(decimals=7).tolist()}))
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


if __name__ == "__main__":
    main()
