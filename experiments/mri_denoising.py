"""Trains a ComplexUNet on one MRI slice, and removes added noise from another.

python experiments/mri_denoising.py DATA/mri

The folder holds `head_kspace.npy` and `knee_kspace.npy` (Peder Larson, MRI-education-resources, MIT). Each image is
scaled to a largest magnitude of one. The scan's own noise is part of the truth.
"""

import argparse
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch import Tensor

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule
from lit_aug.metrics import PSNR
from lit_aug.nn import ComplexUNet

SLICES = ("head", "knee")
BATCH_SIZE = 8


class Denoiser(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = ComplexUNet(widths=(8, 16, 32), residual=True)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        noisy, clean = batch
        return torch.view_as_real(self.network(noisy) - clean).square().mean()

    def predict_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> dict[str, Tensor]:
        noisy, clean = batch
        return {"truth": clean, "noisy": noisy, "ComplexUNet": self.network(noisy)}

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, self.trainer.max_steps, pct_start=0.1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def image_of(path: Path) -> Tensor:
    """`(1, H, W)`, from a centred k-space."""
    return F.normalize_magnitude(F.centered_ifft(torch.from_numpy(np.load(path))[None, None]))[0]


def datamodule(train: Tensor, other: Tensor, sigma: float, steps: int) -> AugmentedDataModule:
    degrade = [T.InputAndTarget(), T.ComplexNoise(sigma)]
    # Whole-pixel moves only: interpolation would smooth the scan's own noise, which the other slice keeps.
    augment = [T.RandomCrop(48), T.RandomFlip((0, 1)), T.RandomQuarterTurn(), T.RandomPhase()]
    return AugmentedDataModule(
        train=[train] * (steps * BATCH_SIZE),
        predict=[other],
        train_transform=[*augment, *degrade],
        eval_transform=degrade,
        batch_size=BATCH_SIZE,
    )


def scores(image: Tensor, truth: Tensor) -> tuple[float, float]:
    """PSNR of the magnitudes, and of the complex values."""
    return float(PSNR()(image, truth)), float(-10 * (image - truth).abs().square().mean().log10())


def plot(images: dict[str, Tensor], path: Path) -> None:
    figure, grid = plt.subplots(2, len(images), figsize=(7.2, 5), layout="constrained")
    for (above, below), (name, batch) in zip(grid.T, images.items(), strict=True):
        image = F.center_crop(batch, [224, 224])[0, 0]
        above.imshow(image.abs(), cmap="gray", vmin=0, vmax=0.6)
        below.imshow(image.angle(), cmap="twilight", vmin=-np.pi, vmax=np.pi, interpolation="nearest")
        above.set_title(name if name == "truth" else f"{name}, {scores(batch, images['truth'])[0]:.1f} dB")
    plt.setp(grid, xticks=[], yticks=[])
    grid[0, 0].set_ylabel("magnitude")
    grid[1, 0].set_ylabel("phase")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", choices=SLICES, default="head", help="the other slice is scored")
    parser.add_argument("--sigma", type=float, default=0.1, help="the added noise's root mean square")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("lightning_logs"), help="the folder for the picture")
    options = parser.parse_args()
    seed_everything(options.seed)
    names = SLICES if options.train == SLICES[0] else SLICES[::-1]
    train, other = (image_of(options.folder / f"{name}_kspace.npy") for name in names)
    model, data = Denoiser(), datamodule(train, other, options.sigma, options.steps)
    trainer = Trainer(max_steps=options.steps, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    (images,) = trainer.predict(model, data)

    truth, noisy = images["truth"], images["noisy"]
    # The width is chosen on the scored slice itself, which favours the blur.
    blurs = (F.gaussian_blur(noisy, [13, 13], [width, width]) for width in np.arange(0.4, 2.05, 0.1).tolist())
    rows = {"noisy": noisy, "best blur": max(blurs, key=lambda each: scores(each, truth))} | images
    print(f"Trained on the {names[0]}; PSNR of the {names[1]} in dB\n{'':14}{'magnitude':>10}{'complex':>10}")
    for name in ("noisy", "best blur", "ComplexUNet"):
        print(f"{name:14}" + "".join(f"{value:10.2f}" for value in scores(rows[name], truth)))
    options.output.mkdir(parents=True, exist_ok=True)
    plot(images, path := options.output / "mri-denoising.png")
    print(f"The picture is {path}")


if __name__ == "__main__":
    main()
