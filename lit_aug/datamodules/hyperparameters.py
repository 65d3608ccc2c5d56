"""What loggers are told about the data."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import Trainer

from lit_aug.compat.lightning import is_a
from lit_aug.compat.trainer import rewrite_hparams_file
from lit_aug.datamodules.augmenter import ARGUMENTS, Augmenter
from lit_aug.datamodules.schedule import Schedule


class HyperparameterLog:
    """Tells one run's loggers the pipelines, the batch size and the seed."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._logged: dict[str, Any] = {}
        self._batch_size: int | None = None  # of the loaders, once there are any

    def at_start(self, augmenter: Augmenter, seed: int, batch_size: int | None) -> dict[str, Any]:
        """The values that the Trainer logs with the model's."""
        # Until there are loaders the batch size may be a guess, which MLflow would not let us correct.
        waits = any(is_a(each, "loggers.MLFlowLogger") for each in self.trainer.loggers)
        self._logged = _described(augmenter, seed, self._batch_size or (None if waits else batch_size))
        return self._not_in_mlflow(self._logged)

    def with_loaders(self, augmenter: Augmenter, seed: int, batch_size: int | None) -> None:
        """Log what only the loaders, or a checkpoint that was restored late, could tell."""
        told, self._logged, self._batch_size = self._logged, {}, batch_size
        values = _described(augmenter, seed, batch_size).items() if told else ()
        if news := self._not_in_mlflow({key: new for key, new in values if told.get(key) != new}):
            for logger in self.trainer.loggers:
                logger.log_hyperparams(news)
                if self.trainer.is_global_zero:
                    rewrite_hparams_file(logger)

    def _not_in_mlflow(self, values: dict[str, Any]) -> dict[str, Any]:
        """MLflow refuses a second value for a name, which a run that goes on with other settings would give it."""
        loggers: list[Any] = [each for each in self.trainer.loggers if is_a(each, "loggers.MLFlowLogger")]
        runs = [each.experiment.get_run(each.run_id) for each in loggers if values and self.trainer.is_global_zero]
        return {key: value for key, value in values.items() if all(key not in run.data.params for run in runs)}


def _described(augmenter: Augmenter, seed: int, batch_size: int | None) -> dict[str, Any]:
    """Under `data/`, since Lightning refuses a name that the model has with another value."""
    # TensorBoard and W&B keep numbers as doubles, which would round a picked seed.
    values: dict[str, Any] = {"data/seed": seed if abs(seed) < 2**53 else str(seed)}
    values |= {} if batch_size is None else {"data/batch_size": batch_size}
    return values | {key: text for name in ARGUMENTS for key, text in _steps(f"data/{name}", getattr(augmenter, name))}


def _steps(prefix: str, pipelines: Any) -> Iterator[tuple[str, str]]:
    """An entry for each transform, since MLflow cuts a value at 250 characters."""
    if isinstance(pipelines, Schedule):
        pipelines = {f"from_epoch_{epoch}": each for epoch, each in pipelines.pipelines.items()}
    if isinstance(pipelines, Mapping):
        for key, each in pipelines.items():
            yield from _steps(f"{prefix}/{re.sub(r'[^A-Za-z0-9_-]', '_', str(key))}", each)
    elif pipelines is not None:
        for place, transform in enumerate(pipelines):
            yield f"{prefix}/{place}", " ".join(repr(transform).split()).replace("[ ", "[").replace(", ]", "]")
