"""Fine-tunes `source.ckpt` on the folder `all` with two ranks."""

import json
from pathlib import Path

import torch
from lightning.pytorch.callbacks import BackboneFinetuning

from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier
from tests.datamodules.jobs import launch
from tests.datamodules.kit import quiet_trainer
from tests.tasks.multilabel_job import LABELS, SCORES
from tests.tasks.tuning import Rates, fit


def photos():
    return ClassificationDataModule("all", batch_size=4, num_workers=0, backend="torch")


def tune(ranks):
    for name, epochs, callbacks in (("frozen", 1, []), ("callback", 0, [BackboneFinetuning(1)])):
        torch.seed()  # each rank draws another head
        model, seen = Classifier(init_from="source.ckpt", freeze_epochs=epochs), Rates()
        trainer = fit(model, photos(), max_epochs=2, devices=ranks, strategy="ddp", callbacks=[*callbacks, seen])
        names = dict(model.network.named_parameters())
        torch.save([{key: each[key] for key in names} for each in seen.weights], f"{name}{trainer.global_rank}.pt")
    model = Classifier(torch.nn.PReLU(init=1), task="multilabel", thresholds="f1")
    data = AugmentedDataModule(val=list(zip(SCORES[..., None, None], LABELS, strict=True)), batch_size=5)
    (trainer := quiet_trainer(devices=ranks, strategy="ddp")).validate(model, data, verbose=False)
    Path(f"thresholds{trainer.global_rank}.json").write_text(json.dumps(model.class_thresholds))


if __name__ == "__main__":
    launch(tune, 2)
    fit(model := Classifier(init_from="source.ckpt"), photos(), devices=2, strategy="ddp_fork")
    Path("parent.json").write_text(json.dumps([model.classes, len(model.network.head.weight)]))
