"""What a Trainer knows or does, but offers no public way to."""

from typing import Any

from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import Trainer
from lightning.pytorch.core.saving import save_hparams_to_yaml
from torch import Tensor

from lit_aug.compat.lightning import combined_loader, is_a, package_of

_STAGES = {"train": "train", "val": "validate", "test": "test", "predict": "predict"}


def training_loaders(trainer: Trainer) -> list[Any]:
    """Empty until they are made."""
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else combined.flattened


def cycles_short_loaders(trainer: Trainer) -> bool:
    combined = trainer.fit_loop._combined_loader
    return combined is not None and len(combined.flattened) > 1 and combined._mode == "max_size_cycle"


def discard_training_loaders(trainer: Trainer) -> None:
    """Stop their workers, and have the Trainer ask for new ones."""
    loop = trainer.fit_loop
    if loop._data_fetcher is not None:
        loop._data_fetcher.teardown()
    loop._combined_loader = loop._data_fetcher = None


def running_loaders(trainer: Trainer) -> list[Any]:
    """The loaders of the loop that is running."""
    combined = getattr(trainer._active_loop, "_combined_loader", None)
    return [] if combined is None else combined.flattened


def trains_from(trainer: Trainer, datamodule: Any) -> bool:
    """`trainer.datamodule` stays set when a later run is given plain loaders."""
    return trainer.fit_loop._data_source.instance is datamodule


def may_shard(trainer: Trainer) -> bool:
    """The Trainer's `use_distributed_sampler`."""
    return trainer._accelerator_connector.use_distributed_sampler


def prepared_loader(trainer: Trainer, split: str, loader: Any) -> Any:
    """`loader` with the sampler and the worker seeds that the Trainer gives to those that it can see."""
    internals = package_of(trainer).trainer
    connector, stage = internals.connectors.data_connector, internals.states.RunningStage(_STAGES[split])
    if split == "train" and trainer.overfit_batches > 0:  # type: ignore[attr-defined]
        alone = combined_loader(loader, "min_size", trainer)
        connector._resolve_overfit_batches(alone, stage)
        loader = alone.iterables
    return connector._process_dataloader(trainer, trainer.state.fn or internals.states.TrainerFn.FITTING, stage, loader)


def log_unless_taken(trainer: Trainer, owner: str, name: str, value: Tensor) -> None:
    """Log beside the module's entries. With `self.log`, one name in one hook would be refused or averaged."""
    results = trainer._results
    assert results is not None
    for entry in results.values():
        meta = entry.meta
        has_suffix = meta.add_dataloader_idx and meta.dataloader_idx is not None
        if meta.fx != owner and name == meta.name + has_suffix * f"/dataloader_idx_{meta.dataloader_idx}":
            return
    # The ranks agree already: `sync_dist` without a function only says so.
    results.log(owner, name, value, sync_dist=True, batch_size=1)


def renew_averaged_models(trainer: Any, module: Any) -> None:
    """Callbacks that average weights copy the module in their `setup`, before its own may give it other layers."""
    if trainer is None or trainer.state.status != "running" or trainer.state.fn != "fit":
        return
    for callback in trainer.callbacks:
        if getattr(callback, "_average_model", None) is not None:
            callback.setup(trainer, module, "fit")


def rewrite_hparams_file(logger: Any) -> None:
    """The TensorBoard logger writes its `hparams.yaml` only once."""
    if is_a(logger, "loggers.TensorBoardLogger") and get_filesystem(logger.log_dir).isdir(logger.log_dir):
        save_hparams_to_yaml(f"{logger.log_dir}/{logger.NAME_HPARAMS_FILE}", logger.hparams)


class LoggedHyperparameters:
    """Lets a data module add to what the Trainer logs, without adding to its `hparams` or to checkpoints.

    TensorBoard shows only the first hyperparameters of a run, so they must go with the model's.
    """

    def added_hyperparameters(self) -> dict[str, Any]:
        """Those for the run that is starting; none outside a run."""
        raise NotImplementedError

    def hyperparameter_owner(self) -> Any:
        """The data module whose `save_hyperparameters` counts."""
        return self

    @property
    def _log_hyperparams(self) -> bool:
        return self._logs_own() or bool(self.added_hyperparameters())

    @_log_hyperparams.setter
    def _log_hyperparams(self, wanted: bool) -> None:
        vars(self.hyperparameter_owner())["_log_hyperparams"] = wanted

    @property
    def hparams_initial(self) -> Any:
        owner, added = self.hyperparameter_owner(), self.added_hyperparameters()
        own = super().hparams_initial if owner is self else owner.hparams_initial  # type: ignore[misc]
        return {**(own if self._logs_own() else {}), **added} if added else own

    def _logs_own(self) -> bool:
        return vars(self.hyperparameter_owner()).get("_log_hyperparams", False)
