"""Trains MONAI's UNet, unchanged, on one CT and its label map, and scores it on slices that it never saw.

python experiments/ct_segmentation.py DATA/ct

The folder holds TotalSegmentator's `example_ct_sm.nii.gz` and `example_seg.nii.gz` (Wasserthal et al., Apache-2.0).
The held-out slices are of the same patient, so the scores show that labels follow the image through the pipeline,
not how well the network would do on another scan.
"""

import argparse
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.transforms import LoadImage
from torch import Tensor

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule

STRUCTURES = {  # TotalSegmentator's label numbers
    "liver": [5],
    "spleen": [1],
    "kidneys": [2, 3],
    "back muscles": [86, 87],
    "spine and ribs": [*range(26, 51), *range(92, 116)],
}
HELD_OUT = 8  # the lowest slices
BATCH_SIZE = 4
AIR = -1000


class Segmenter(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = UNet(3, 1, len(STRUCTURES) + 1, (16, 32, 64), (2, 2), num_res_units=1, norm="batch")
        self.loss = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        return self.loss(self.network(batch["image"]), batch["mask"])

    def predict_step(self, batch: dict[str, Tensor], batch_idx: int) -> dict[str, Tensor]:
        return batch | {"result": self.network(batch["image"]).argmax(1, keepdim=True)}

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, self.trainer.max_steps, pct_start=0.1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def scan(folder: Path) -> tuple[dict[str, Tensor], list[float]]:
    """The CT in int16 and its structures, as MetaTensors `(1, D, H, W)`; and the spacing of those axes."""
    load = LoadImage(ensure_channel_first=True, dtype=None)
    image, labels = (load(folder / f"example_{name}.nii.gz") for name in ("ct_sm", "seg"))
    mask = torch.zeros_like(labels, dtype=torch.uint8)
    for number, members in enumerate(STRUCTURES.values(), 1):
        mask[torch.isin(labels, torch.tensor(members))] = number
    sample = {"image": image.short(), "mask": mask}
    return {key: each.permute(0, 3, 2, 1) for key, each in sample.items()}, image.pixdim.tolist()[::-1]


def datamodule(folder: Path, steps: int) -> AugmentedDataModule:
    sample, spacing = scan(folder)
    window = T.IntensityWindow(center=80, width=500)
    augmentations = [
        T.RandomAffine((15, 5, 5), scale=(0.85, 1.15), fill=AIR),
        T.RandomCrop((8, 80, 96)),
        window,
        T.RandomGamma((0.85, 1.2)),
        T.GaussianNoise(sigma=0.02, p=0.5),
    ]
    return AugmentedDataModule(
        train=[{key: each[:, HELD_OUT:] for key, each in sample.items()}] * (steps * BATCH_SIZE),
        predict=[{key: each[:, :HELD_OUT] for key, each in sample.items()}],
        train_transform=T.Compose(augmentations, spacing=spacing),
        eval_transform=[T.CenterCrop((HELD_OUT, 100, 120)), window],  # the UNet needs multiples of four
        batch_size=BATCH_SIZE,
    )


def dice(result: Tensor, truth: Tensor) -> float:
    return float(2 * (result & truth).sum() / (result.sum() + truth.sum()))


def plot(augmented: dict[str, Tensor], held_out: dict[str, Tensor], path: Path) -> None:
    slices = [0, 2, 5, 7]
    rows = {
        "training batch": (augmented["image"][:, 0, 4], augmented["mask"][:, 0, 4]),
        "held out: labels": (held_out["image"][0, 0, slices], held_out["mask"][0, 0, slices]),
        "held out: UNet": (held_out["image"][0, 0, slices], held_out["result"][0, 0, slices]),
    }
    figure, grid = plt.subplots(len(rows), len(slices), figsize=(8, 5.1), layout="constrained")
    for line, (name, (images, masks)) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, image, mask in zip(line, images, masks, strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=1, origin="lower")
            axes.imshow(mask - 1.0, cmap="tab10", vmin=-0.5, vmax=9.5, alpha=0.5 * (mask > 0), origin="lower")
            axes.set(xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("lightning_logs"), help="the folder for the picture")
    options = parser.parse_args()
    seed_everything(options.seed)
    model, data = Segmenter(), datamodule(options.folder, options.steps)
    trainer = Trainer(max_steps=options.steps, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    (held_out,) = trainer.predict(model, data)

    print(f"Dice on {HELD_OUT} held-out slices")
    for number, name in enumerate(STRUCTURES, 1):
        print(f"{name:16}{dice(held_out['result'] == number, held_out['mask'] == number):.3f}")
    options.output.mkdir(parents=True, exist_ok=True)
    plot(next(data.batches("train")), held_out, path := options.output / "ct-segmentation.png")
    print(f"The picture is {path}")


if __name__ == "__main__":
    main()
