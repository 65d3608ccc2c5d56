"""A tiny complex denoiser. Run as a script, it trains on two gloo ranks, and each saves what it learnt."""

import torch
from lightning.pytorch import LightningModule, seed_everything

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule
from lit_aug.nn import ComplexUNet
from tests.callbacks.helpers import trainer


def waves(count=8):
    """Smooth images whose phase runs across them."""
    ramp = torch.linspace(0, 1, 16)
    return [torch.polar(ramp[:, None].expand(16, 16), (3 * ramp + n).expand(16, 16))[None] for n in range(count)]


def data(batch_size=4):
    degrade = [T.InputAndTarget(), T.ComplexNoise(0.3)]
    transforms = {"train_transform": [T.RandomPhase(), *degrade], "eval_transform": degrade}
    return AugmentedDataModule(waves(), waves(), **transforms, batch_size=batch_size, seed=0)


class Denoiser(LightningModule):
    def __init__(self, **options):
        super().__init__()
        self.network = ComplexUNet(widths=(4, 4), residual=True, **options)

    def forward(self, noisy):
        return self.network(noisy)

    def training_step(self, batch, batch_idx):
        return (self(batch[0]) - batch[1]).abs().square().mean()

    def validation_step(self, batch, batch_idx):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2, fused=True)


class Turner(Denoiser):
    """Learns to multiply by i, which no real weight can. Plain SGD, so that a wrong gradient shows."""

    def training_step(self, batch, batch_idx):
        return (self(batch[1]) - 1j * batch[1]).abs().square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


def turned(batch_size=4, precision="32-true", norm=None, **options):
    seed_everything(0)
    model = Turner(norm=norm)
    run = trainer(max_epochs=3, precision=precision, limit_val_batches=0, **options)
    run.fit(model, data(batch_size))
    return run, dict(model.named_parameters())


if __name__ == "__main__":
    ranks = {"batch_size": 2, "devices": 2, "strategy": "ddp"}
    _, exact = turned(**ranks)
    run, rounded = turned(precision="bf16-true", norm="batch", **ranks)
    torch.save([exact, rounded], f"{run.global_rank}.pt")
    run.strategy.barrier()
