"""The contenders of labelling.py. Each learns from a COCO file, and then finds its keypoints in other photos."""

import json
import subprocess
from abc import ABC, abstractmethod
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Box = tuple[float, float, float, float]


@dataclass
class Example:
    """A labelled photo."""

    photo: Path
    # The object's left, top, width and height.
    box: Box
    # (keypoints, 2), NaN where a keypoint is absent.
    points: np.ndarray


def read_coco(path: Path, absent_below: int = 1) -> list[Example]:
    """A file with one object a photo. A keypoint is absent if its visibility is under `absent_below`."""
    coco = json.loads(path.read_text())
    annotations = {annotation["image_id"]: annotation for annotation in coco["annotations"]}
    if len(annotations) != len(coco["annotations"]):
        raise ValueError(f"{path} has a photo with several objects")
    examples = []
    for image in coco["images"]:
        if annotation := annotations.get(image["id"]):
            keypoints = np.array(annotation["keypoints"], dtype=float).reshape(-1, 3)
            points = np.where(keypoints[:, 2:] >= absent_below, keypoints[:, :2], np.nan)
            examples.append(Example(path.parent / "images" / image["file_name"], annotation.get("bbox"), points))
    return examples


def taught_keypoints(examples: list[Example]) -> np.ndarray:
    """For each keypoint, whether any of the photos has it."""
    return ~np.isnan([example.points[:, 0] for example in examples]).all(axis=0)


class Labeller(ABC):
    """Making one is not timed, so its imports belong there. `folder` is empty, and its own to use."""

    def __init__(self, folder: Path, arguments: Namespace) -> None:
        self.folder = folder
        self.arguments = arguments

    @abstractmethod
    def learn(self, labels: Path) -> None:
        """`labels` is a COCO file whose photos have absolute paths."""

    @abstractmethod
    def label(self, photos: list[Path], true_boxes: list[Box]) -> list[np.ndarray | None]:
        """Each photo's points as (keypoints, 2), or None if no object is found. Only dlib looks at `true_boxes`."""


class Edsgm(Labeller):
    """The command line. Its times include starting the program and loading the model."""

    def run(self, *words: str | Path) -> None:
        subprocess.run([self.arguments.edsgm, *words], check=True, stdout=subprocess.DEVNULL)

    def learn(self, labels: Path) -> None:
        self.run("learn", labels, "--out", self.folder / "learnt.template")

    def label(self, photos: list[Path], true_boxes: list[Box]) -> list[np.ndarray | None]:
        out = self.folder / "found.json"
        self.run("label", *photos, "--from", self.folder / "learnt.template", "--out", out)
        # As with the peers, a keypoint's position is scored however low its confidence.
        found = {example.photo.name: example.points for example in read_coco(out, absent_below=0)}
        return [found.get(photo.name) for photo in photos]


class Dlib(Labeller):
    """dlib's shape predictor, which ml-morph uses. It cannot find an object, so it is given the true box."""

    def __init__(self, folder: Path, arguments: Namespace) -> None:
        import dlib

        super().__init__(folder, arguments)
        self.dlib = dlib

    def rectangle(self, box: Box) -> Any:
        left, top, width, height = box
        return self.dlib.rectangle(round(left), round(top), round(left + width), round(top + height))

    def write_dataset(self, examples: list[Example], path: Path) -> None:
        """dlib's XML, which is the only way to tell it from Python that a part is absent."""
        metadata = self.dlib.image_dataset_metadata
        dataset = metadata.dataset()
        for example in examples:
            image, box = metadata.image(), metadata.box()
            image.filename = str(example.photo)
            box.rect = self.rectangle(example.box)
            for index, (x, y) in enumerate(example.points):
                if not np.isnan(x):
                    # dlib sorts the parts by name.
                    box.parts[f"{index:05}"] = self.dlib.point(round(x), round(y))
            image.boxes.append(box)
            dataset.images.append(image)
        metadata.save_image_dataset_metadata(dataset, str(path))

    def learn(self, labels: Path) -> None:
        options = self.dlib.shape_predictor_training_options()
        options.cascade_depth = 10
        options.num_trees_per_cascade_level = 300
        options.tree_depth = 2
        options.oversampling_amount = 60
        examples = read_coco(labels)
        self.taught = taught_keypoints(examples)
        self.write_dataset(examples, self.folder / "labels.xml")
        self.dlib.train_shape_predictor(str(self.folder / "labels.xml"), str(self.folder / "predictor.dat"), options)

    def label(self, photos: list[Path], true_boxes: list[Box]) -> list[np.ndarray | None]:
        predictor = self.dlib.shape_predictor(str(self.folder / "predictor.dat"))
        found: list[np.ndarray | None] = []
        for photo, box in zip(photos, true_boxes, strict=True):
            shape = predictor(self.dlib.load_grayscale_image(str(photo)), self.rectangle(box))
            points = np.full((len(self.taught), 2), np.nan)
            points[self.taught] = [(part.x, part.y) for part in shape.parts()]
            found.append(points)
        return found


class DeepLabCut(Labeller):
    """DeepLabCut's single-animal ResNet-50, set up as it advises for a CPU. It labels with its last snapshot."""

    def __init__(self, folder: Path, arguments: Namespace) -> None:
        import deeplabcut.pose_estimation_pytorch as deeplabcut

        super().__init__(folder, arguments)
        self.deeplabcut = deeplabcut

    def settings(self) -> dict[str, Any]:
        """Everything that differs from DeepLabCut's defaults."""
        epochs = self.arguments.deeplabcut_epochs
        return {
            # timm's ImageNet weights with batch norm, in place of the variant with group norm.
            "model.backbone.model_name": "resnet50",
            "model.backbone.freeze_bn_stats": True,
            "model.backbone.type": bfloat16_resnet() if self.arguments.deeplabcut_bfloat16 else "ResNet",
            "train_settings.batch_size": 2,
            "train_settings.epochs": epochs,
            # The same AdamW in one pass over the weights.
            "runner.optimizer.params.fused": True,
            # Every labelled photo is trained on, so none is left to evaluate snapshots on.
            "runner.eval_interval": epochs + 1,
        }

    def learn(self, labels: Path) -> None:
        from deeplabcut.pose_estimation_pytorch.apis.training import train
        from deeplabcut.pose_estimation_pytorch.config import PoseConfig
        from deeplabcut.pose_estimation_pytorch.runners.logger import destroy_file_logging, setup_file_logging
        from deeplabcut.pose_estimation_pytorch.utils import fix_seeds

        (self.folder / "annotations").mkdir()
        (self.folder / "annotations" / "train.json").write_text(labels.read_text())
        names = json.loads(labels.read_text())["categories"][0]["keypoints"]
        project = {"project_path": self.folder, "bodyparts": names, "individuals": ["individual0"]}
        config = PoseConfig.build(project, self.folder / "pytorch_config.yaml", top_down=False, net_type="resnet_50")
        self.loader = self.deeplabcut.COCOLoader(self.folder, config, test_json_filename="train.json")
        self.loader.update_model_cfg(self.settings())
        fix_seeds(config["train_settings"]["seed"])
        setup_file_logging(self.folder / "train.log")
        train(self.loader, self.loader.model_cfg, self.loader.pose_task, device="cpu")
        destroy_file_logging()

    def label(self, photos: list[Path], true_boxes: list[Box]) -> list[np.ndarray | None]:
        snapshot = self.loader.snapshots()[-1].path
        runner = self.deeplabcut.get_pose_inference_runner(self.loader.model_cfg, snapshot, device="cpu")
        return [found["bodyparts"][0, :, :2] for found in runner.inference([str(photo) for photo in photos])]


def bfloat16_resnet() -> str:
    """Registers DeepLabCut's ResNet under bfloat16 autocast, and returns its name. Weights and heads stay in f32."""
    import torch
    from deeplabcut.pose_estimation_pytorch.models.backbones import BACKBONES, ResNet

    class Bfloat16ResNet(ResNet):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            self.to(memory_format=torch.channels_last)

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(pixels.contiguous(memory_format=torch.channels_last)).float()

    BACKBONES.register_module(Bfloat16ResNet, force=True)
    return Bfloat16ResNet.__name__


CONTENDERS: dict[str, type[Labeller]] = {"edsgm": Edsgm, "dlib": Dlib, "deeplabcut": DeepLabCut}
