"""The config that a checkpoint stands for."""

import copy
from typing import Any

from lit_aug.tasks import checkpoints

_DATA_FOR_TASK = {"classification": "lit_aug.ClassificationDataModule"}


class Stored:
    """What a checkpoint says about the model and the data that it was trained with."""

    def __init__(self, path: str) -> None:
        checkpoint = checkpoints.read(path)
        self.record = checkpoints.record_of(checkpoint)
        self.data = self.record.get("data") or {}
        self._hparams = checkpoint.get("hyper_parameters", {})

    @property
    def lacks_network(self) -> bool:
        return self.record.get("model", {}).get("init_args", {}).get("network") == checkpoints.HAND_BUILT

    @property
    def lacks_pipeline(self) -> bool:
        return "config" not in self.record and self.data.get("eval_transform") is None

    def config(self, subcommand: str, has_inputs: bool) -> dict[str, Any]:
        """Resuming takes every setting of the run; the other subcommands only the model and the data."""
        run = copy.deepcopy(self.record.get("config", {}))
        sections = {
            "model": self._model(run.get("model")),
            "data": self._data(run.get("data"), subcommand, has_inputs),
        }
        kept = run if subcommand == "fit" else {"seed_everything": run.get("seed_everything")}
        return {name: section for name, section in (kept | sections).items() if section is not None}

    def _model(self, from_run: dict[str, Any] | None) -> dict[str, Any] | None:
        if model := copy.deepcopy(self.record.get("model")):
            if self.lacks_network:
                del model["init_args"]["network"]
            return model
        if from_run is None and "_class_path" in self._hparams:  # trained by another LightningCLI
            arguments = {name: value for name, value in self._hparams.items() if not name.startswith("_")}
            return {"class_path": self._hparams["_class_path"], "init_args": arguments}
        return from_run

    def _data(self, from_run: dict[str, Any] | None, subcommand: str, has_inputs: bool) -> dict[str, Any] | None:
        settings = self.data.get("settings")
        if settings is not None:
            data = from_run or {"class_path": self.data["class_path"], "init_args": {}}
        elif subcommand == "predict" and (has_inputs or from_run is None):
            # Trained on other data; a folder of photographs still goes through the stored pipeline.
            task = self.record.get("task", "classification")
            data, settings = {"class_path": _DATA_FOR_TASK[task], "init_args": {}}, self._numbered_classes()
        else:
            return from_run
        data["init_args"] |= settings
        if self.data.get("eval_transform") and (subcommand == "predict" or from_run is None):
            data["init_args"] |= {"eval_transform": self.data["eval_transform"], "predict_transform": None}
        return data

    def _numbered_classes(self) -> dict[str, Any]:
        if self.record.get("task", "classification") != "classification":
            return {"load_size": None}
        count = self._hparams.get("num_classes") or 1
        return {"classes": [str(number) for number in range(count)], "load_size": None}
