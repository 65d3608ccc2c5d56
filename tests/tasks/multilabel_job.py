"""Validates a network whose scores are its images' pixels. The samples do not divide among two ranks."""

import json
from pathlib import Path

import torch

from lit_aug import AugmentedDataModule, Classifier, MetricTracker, MistakeReport
from tests.datamodules.jobs import launch
from tests.datamodules.kit import quiet_trainer

_generator = torch.Generator().manual_seed(0)
LABELS = (torch.rand(23, 4, generator=_generator) < 0.4).float()
SCORES = (2 * LABELS - 1 + 1.5 * torch.randn(23, 4, generator=_generator)).round()  # with ties


def scores(ranks):
    data = AugmentedDataModule(val=list(zip(SCORES[..., None, None], LABELS, strict=True)), batch_size=5)
    trainer = quiet_trainer(
        callbacks=[MetricTracker(), MistakeReport(".")], devices=ranks, strategy="ddp" if ranks > 1 else "auto"
    )
    (logged,) = trainer.validate(Classifier(torch.nn.PReLU(init=1), task="multilabel"), data, verbose=False)
    if trainer.is_global_zero:
        Path("scores.json").write_text(json.dumps(logged))


if __name__ == "__main__":
    launch(scores, 2)
