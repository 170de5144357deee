"""The head's equations in PyTorch, written apart from the Rust code.

It reads a model folder's own weights. The tests compare the two in float64, and the training
benchmark times them against each other. A leading 2 is the side, and both sides are padded to n.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SPEAKERS = 32


@dataclass
class Batch:
    features: Tensor  # [2, batch, n, channels]
    shape: Tensor  # [2, batch, n, 2], centred and of unit spread
    in_crop: Tensor  # [2, batch, n, 2], from 0 to 1
    adjacency: Tensor  # [2, batch, n, n]
    real: Tensor  # [2, batch, n]
    allow_unmatched: bool


def both(matrix: Tensor) -> Tensor:
    return torch.stack([matrix, matrix.mT])


def distances(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., :, None, :] - b[..., None, :, :]).square().sum(-1)


def sinkhorn(scores: Tensor, batch: Batch, steps: int) -> Tensor:
    """Eq. 5. The identical dummy rows share one scale; a spare cell is never scaled."""
    rows, columns = batch.real[0][:, :, None], batch.real[1][:, :, None]
    spare = float(batch.allow_unmatched)
    kernel = scores.exp() * rows * columns.mT
    dummies = (columns.sum(1) - rows.sum(1))[:, None]
    u, v = rows, columns * math.exp(-4 * spare)
    for _ in range(steps):
        u = rows / (kernel @ v + spare + (1 - rows))
        last_row = spare or dummies / v.sum(1, keepdim=True)
        v = columns / (kernel.mT @ u + last_row + (1 - columns))
    return u * kernel * v.mT


def entropy(matrix: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Eq. 2 with the dummy rows counted, and the same as a share of its greatest value."""
    cells = both(matrix)
    n1, n2 = batch.real.sum(-1, keepdim=True)
    rest = (1 - cells.sum(-1)).clamp(min=0)
    dummies = torch.ones_like(n2) if batch.allow_unmatched else (n2 - n1).clamp(min=1)
    each = rest / torch.stack([torch.ones_like(n2), dummies])
    value = -(cells * (cells + 1e-9).log()).sum(-1) - rest * (each + 1e-9).log()
    return value, (value / (n2 + batch.allow_unmatched).clamp(min=2).log()).clamp(0, 1)


def homography(place: Tensor, partner: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
    """The direct linear transform, reweighted against outliers. Gives predictions and their error."""
    (x, y), (u, v) = place.unbind(-1), partner.unbind(-1)
    zero, one = torch.zeros_like(x), torch.ones_like(x)
    for_u = torch.stack([x, y, one, zero, zero, zero, -x * u, -y * u], -1)
    for_v = torch.stack([zero, zero, zero, x, y, one, -x * v, -y * v], -1)
    weight = trust
    for _ in range(4):
        share = weight / (weight.sum(2, keepdim=True) + 1e-9)
        normal = for_u.mT @ (share * for_u) + for_v.mT @ (share * for_v)
        right = for_u.mT @ (share * u[..., None]) + for_v.mT @ (share * v[..., None])
        a, b, c, d, e, f, g, h = torch.linalg.solve(normal + 1e-4 * torch.eye(8) * (normal + 1), right).unbind(-2)
        depth = (g * x + h * y + 1).clamp(min=0.2)
        predicted = torch.stack([a * x + b * y + c, d * x + e * y + f], -1) / depth[..., None]
        miss = (predicted - partner).square().sum(-1, keepdim=True)
        error = (miss * share).sum(2, keepdim=True)
        weight = trust / (1 + miss / (2 * error + 1e-4)) ** 2
    return predicted, error[..., 0]


class Head:
    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        self.config = config
        self.weights = {name.removeprefix("head."): value for name, value in weights.items()}

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def mlp(self, name: str, x: Tensor) -> Tensor:
        return self.linear(f"{name}.output", self.linear(f"{name}.hidden", x).relu())

    def gate(self, matrix: Tensor, edges: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """h and alpha of eq. 3."""
        value, ratio = entropy(matrix, batch)
        h = {"ratio": ratio, "sigmoid": value.sigmoid(), "constant": 0 * value + 0.5}[self.config["gate"]]
        weights = edges * (1 - h[:, :, None, None, : edges.shape[-1]]).exp()
        alone = batch.real.sum(-1, keepdim=True) == 1
        return (h * batch.real * ~alone)[..., None], weights / (weights.sum(-1, keepdim=True) + 1e-9)

    def mixed(self, name: str, matrix: Tensor, h: Tensor, alpha: Tensor) -> Tensor:
        """D-hat."""
        h = h[0] * (self.weights[f"{name}.scorer.mix_strength"].sigmoid() if self.config["geometry"] else 1)
        return h * (alpha[0, :, 0] @ matrix[:, : alpha.shape[-1]]) + (1 - h) * matrix

    def forward(self, batch: Batch, dropout: float = 0.0, every_round: bool = False) -> list[Tensor]:
        """Each round's result."""
        config, steps = self.config, self.config["sinkhorn_steps"]
        geometry = Geometry(batch) if config["geometry"] else None
        if geometry:
            x = functional.dropout(geometry.features * geometry.features.shape[-1] ** 0.5, dropout)
            place = torch.cat([batch.shape, geometry.in_crop], -1)
            x = self.linear("encoder.features", x) + self.mlp("encoder.position", place)
            audible = geometry.others[:, :, None, :, :SPEAKERS]
            logits = 3 * self.mlp("encoder.edges", geometry.offsets[:, :, :, :SPEAKERS]).permute(0, 1, 4, 2, 3)
            edges = (logits - 1e4 * (1 - audible)).softmax(-1) * audible
            matrix = sinkhorn(geometry.appearance / config["tau"], batch, steps)
        else:
            x, edges = functional.dropout(batch.features, dropout), batch.adjacency[:, :, None]
            matrix = sinkhorn(batch.features[0] @ batch.features[1].mT / config["tau"], batch, steps)

        def normalised(x: Tensor) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:], eps=1e-6) if geometry else x

        results: list[Tensor] = []
        for name in (f"rounds.{index}" for index in range(config["rounds"])):
            matrix = matrix.detach() if every_round else matrix
            h, alpha = self.gate(matrix, edges, batch)
            speakers = alpha.shape[-1]
            if geometry:
                bearings = alpha @ batch.shape[:, :, None, :speakers] - batch.shape[:, :, None]
                x = x + self.linear(f"{name}.scorer.bearings", bearings.transpose(2, 3).flatten(3))
            if config["intra"]:
                z = normalised(x)
                message = self.linear(f"{name}.intra.message", z).relu()
                by_head = message[:, :, :speakers].unflatten(3, (alpha.shape[2], -1)).transpose(2, 3)
                heard = (alpha @ by_head).transpose(2, 3).flatten(3)
                update = h * heard + (1 - h) * message + self.linear(f"{name}.intra.node", z).relu()
                x = x + update if geometry else update
            if config["cross"]:
                z = normalised(x)
                partners = both(self.mixed(name, matrix, h, alpha)) @ z.flip(0)
                update = self.linear(f"{name}.cross", torch.cat([partners, z], -1))
                x = x + update if geometry else update
            z, w = normalised(x), self.weights[f"{name}.affinity.weight"]
            affinity = z[0] @ (torch.eye(len(w)) + (w + w.T) / 2) @ z[1].mT
            if geometry:
                affinity = affinity / len(w)
                cells, nodes = geometry.evidence(matrix, affinity)
                nodes = self.linear(f"{name}.scorer.node", torch.cat([z, nodes], -1))
                hidden = self.linear(f"{name}.scorer.cell", cells) + nodes[0][:, :, None] + nodes[1][:, None]
                learned = self.mlp(f"{name}.scorer.score", hidden.relu())[..., 0]
                scores = 8 * learned + 10 * geometry.appearance + 3 * affinity
            else:
                scores = affinity / config["tau"]
            matrix = sinkhorn(scores, batch, steps)
            mix = config["mix_result"] and (every_round or len(results) + 1 == config["rounds"])
            results.append(self.mixed(name, matrix, *self.gate(matrix, edges, batch)) if mix else matrix)
        return results


class Geometry:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.in_crop = batch, 2 * batch.in_crop - 1
        self.features = functional.normalize(batch.features, dim=-1)
        self.appearance = self.features[0] @ self.features[1].mT - 0.45
        self.best = (both(self.appearance) - 4 * (1 - batch.real.flip(0)[:, :, None])).amax(-1)
        self.others = batch.real[:, :, None] * (1 - torch.eye(batch.real.shape[-1]))
        apart = distances(batch.shape, batch.shape)
        self.influence = [self.others] + [self.others / (1 + apart / reach**2) ** 3 for reach in (0.6, 0.25)]
        self.nearest = (apart + 4 * (1 - self.others)).amin(-1).clamp(max=4)
        length = (apart[..., None] + 0.0025).sqrt()
        self.offsets = torch.cat([(batch.shape[:, :, None] - batch.shape[:, :, :, None]) / length, length], -1)

    def fits(self, matrix: Tensor, doubt: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each node's ridge regression of the other nodes' expected partners on their places."""
        place, other, cells = self.batch.shape, self.batch.shape.flip(0), both(matrix)
        mass = cells.sum(-1, keepdim=True)
        partner = cells @ other / (mass + 1e-6)
        square = cells @ other.square().sum(-1, keepdim=True) / (mass + 1e-6)
        variance = (square - partner.square().sum(-1, keepdim=True)).clamp(min=0)
        weight = mass * (1.05 - doubt[..., None]) / (1 + 20 * variance)
        z = torch.cat([place, partner], -1)
        fits = []
        for influence in self.influence:
            share = influence * weight.mT / (influence @ weight + 1e-9)
            mean = share @ z
            second = (share @ (z[..., :, None] * z[..., None, :]).flatten(-2)).unflatten(-1, (4, 4))
            covariance = second - mean[..., :, None] * mean[..., None, :]
            own, joint = covariance[..., :2, :2], covariance[..., :2, 2:]
            ridge = 0.01 * (own[..., 0, 0] + own[..., 1, 1]) + 1e-4
            slopes = torch.linalg.solve(own + ridge[..., None, None] * torch.eye(2), joint)
            predicted = mean[..., 2:] + ((place - mean[..., :2])[..., None] * slopes).sum(-2)
            error = (covariance[..., 2, 2] + covariance[..., 3, 3] - (slopes * joint).sum((-1, -2))).clamp(min=0)
            fits.append((predicted, error))
        misses, closeness, errors = [], [], []
        for predicted, error in [*fits, homography(place, partner, weight)]:
            miss = distances(predicted, other)
            logs, near = (miss + 3e-4).log() / 3, 1 / (1 + miss / (2 * error[..., None] + 1e-3))
            misses.append(logs[0] + logs[1].mT)
            closeness.append(near[0] + near[1].mT)
            errors.append((error + 3e-4).log() / 3 + 1)
        return misses + closeness, errors

    def directions(self, matrix: Tensor, doubt: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Agreement of directions, as complex numbers: a turn is a phase, and a mirror is -conj."""
        sure = (matrix * ((1.05 - doubt[0])[:, :, None] * (1.05 - doubt[1])[:, None]).sqrt())[:, :SPEAKERS]
        sure = sure / (sure.sum((1, 2), keepdim=True) + 1e-3)
        x, y = self.offsets[..., 0], self.offsets[..., 1]
        u = torch.complex(x[0], y[0])[:, :, :SPEAKERS]
        v = torch.complex(sure @ x[1].mT, sure @ y[1].mT)
        cells, summary = [2 * u.real @ v.real, 2 * u.imag @ v.imag], []
        for agreement in (u.conj() @ v, -u @ v):
            pose = (agreement[:, :SPEAKERS] * sure).sum((1, 2), keepdim=True)
            cells.append(2 * (agreement * pose.conj()).real / (pose.abs().square() + 1e-4).sqrt())
            summary.append(2 * pose.real[:, 0])
        return cells, [*summary, 4 * (self.appearance[:, :SPEAKERS] * sure).sum((1, 2))[:, None]]

    def evidence(self, matrix: Tensor, affinity: Tensor) -> tuple[Tensor, Tensor]:
        """What the scorer is told about each cell, and about each node."""
        batch, (_, doubt) = self.batch, entropy(matrix, self.batch)
        mass, counts = both(matrix).sum(-1), batch.real.sum(-1, keepdim=True)
        fit_cells, fit_nodes = self.fits(matrix, doubt)
        direction_cells, summary = self.directions(matrix, doubt)
        cells = [
            *fit_cells,
            *direction_cells,
            4 * self.appearance,
            3 * (2 * self.appearance - self.best[0][:, :, None] - self.best[1][:, None]),
            2 * affinity,
            2 * matrix,
            (matrix + 1e-4).log() / 4 + 1,
            (distances(batch.shape[0], batch.shape[1]) + 0.01).log() / 2,
            (distances(self.in_crop[0], self.in_crop[1]) + 0.01).log() / 2,
        ]
        nodes = [
            *fit_nodes,
            *summary,
            2 * doubt,
            mass,
            4 * mass.sum(-1, keepdim=True) / counts - 3,
            4 * (1 - counts[0] / counts[1]),
            (self.nearest + 1e-4).log() / 3 + 1,
            4 * self.best,
            (counts[1].clamp(2, 100) / 10).log(),
            torch.full_like(doubt, batch.allow_unmatched),
        ]
        return torch.stack(cells, -1), torch.stack([node.expand_as(doubt) for node in nodes], -1)
