"""Writes backbones.safetensors: what timm and transformers give at some keypoints of a test pattern.

Run from the repository's root: python tests/reference/backbones.py
"""

from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from transformers import Dinov2Model

# In the crop, from 0 to 1. They include a corner and a point outside.
POINTS = torch.tensor([[0.31, 0.62], [0.5, 0.5], [0.0, 0.0], [0.87, 0.13], [1.04, 0.7], [0.12, 0.95]])


def pattern(side: int) -> Tensor:
    """Rings and stripes from whole numbers, so that the Rust test can make the same bytes."""
    y, x = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    rings = ((x - 90) ** 2 + (y - 130) ** 2) // 40
    pixels = torch.stack([rings % 256, (x * y // 64) % 256, (x // 24 + y // 40) % 2 * 150 + x // 3])
    mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    deviation = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    return ((pixels / 255 - mean) / deviation)[None]


def sample(maps: Tensor) -> Tensor:
    grid = POINTS[None, None] * 2 - 1
    unit = functional.normalize(maps, dim=1)
    return functional.grid_sample(unit, grid, padding_mode="border", align_corners=False)[0, :, 0].T


def main() -> None:
    dinov2 = Dinov2Model.from_pretrained("facebook/dinov2-small")
    tokens = dinov2(pattern(224)).last_hidden_state[:, 1:]
    layers = timm.create_model("vgg16.tv_in1k", pretrained=True).get_submodule("features")
    assert isinstance(layers, torch.nn.Sequential)
    relu4_2 = layers[:21](pattern(256))
    relu5_1 = layers[21:26](relu4_2)
    values = {
        "points": POINTS,
        "dinov2": sample(tokens.mT.reshape(1, 384, 16, 16)).contiguous(),
        "vgg16": torch.cat([sample(relu4_2), sample(relu5_1)], dim=1),
    }
    save_file(values, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    with torch.no_grad():
        main()
