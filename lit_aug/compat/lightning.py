"""Lightning is installed twice, as `lightning.pytorch` and `pytorch_lightning`, and each refuses the other's classes.

Our classes derive from both, and whatever we build for a Trainer comes from that Trainer's package.
"""

import inspect
import warnings
from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any

import lightning.pytorch
from lightning_utilities.core import rank_zero

# Both packages point this at their own logger. It stays with the one that the user imported, and may have silenced.
_info_logger = rank_zero.log
import pytorch_lightning as pytorch_lightning  # noqa: E402

rank_zero.log = _info_logger

_NEW, _OLD = _PACKAGES = lightning.pytorch, pytorch_lightning


def is_a(value: Any, *names: str) -> bool:
    """`isinstance` for classes of either package, such as `"loggers.WandbLogger"`."""
    return isinstance(value, tuple(attrgetter(name)(package) for package in _PACKAGES for name in names))


def package_of(trainer: Any) -> ModuleType:
    """The package of a Trainer, and `lightning.pytorch` for None."""
    return _OLD if isinstance(trainer, _OLD.Trainer) else _NEW


def packages_of(module: Any) -> list[ModuleType]:
    """The packages whose Trainers accept a LightningModule or a data module."""
    return [each for each in _PACKAGES if isinstance(module, each.LightningModule | each.LightningDataModule)]


def is_overridden(hook: str, module: Any) -> bool:
    """Whether a LightningModule or a data module has its own version of `hook`. False for None."""
    verdicts = [each.utilities.model_helpers.is_overridden(hook, module) for each in packages_of(module)]
    return bool(verdicts) and all(verdicts)


class NotOverridden:
    """Stands for a data module's method that Lightning is to take for missing, which it tells by the method's code."""

    def __init__(self, datamodule: Any, name: str) -> None:
        self.datamodule, self.name = datamodule, name

    @property
    def __code__(self) -> Any:
        return self._method().__code__

    def __call__(self) -> Any:
        return self._method()(self.datamodule)

    def _method(self) -> Any:
        return getattr(package_of(attached_trainer(self.datamodule)).LightningDataModule, self.name)


def attached_trainer(module: Any) -> Any:
    """The Trainer of a LightningModule or a data module, or None. A LightningModule's own property raises then."""
    return vars(module).get("_trainer") or vars(module).get("trainer")


def change_hyperparameters(module: Any, change: Callable[[Any], Any]) -> None:
    """Also the copy of the saved ones that the loggers get."""
    for values in (module.hparams, module._hparams_initial):
        values.update(change(values))


def has_default_checkpoint_io(trainer: Any) -> bool:
    """Whether Lightning chose the plain `TorchCheckpointIO`: the user passed no plugin, and the strategy has none."""
    plain = package_of(trainer).plugins.TorchCheckpointIO
    return trainer._accelerator_connector.checkpoint_io is None and type(trainer.strategy.checkpoint_io) is plain


def combined_loader(loaders: Any, mode: str, trainer: Any = None) -> Any:
    """A new `CombinedLoader` for `trainer`. If `loaders` is one already, its mode holds."""
    if is_a(loaders, "utilities.CombinedLoader"):
        loaders, mode = loaders.iterables, loaders._mode
    with warnings.catch_warnings():
        ignore_leaf_spec_warning()
        return package_of(trainer).utilities.CombinedLoader(loaders, mode)


def combined_length(combined: Any) -> int:
    """A `CombinedLoader` has no length until it is iterated. A stream without one raises TypeError."""
    lengths = list(map(len, combined.flattened))
    total: Any = {"min_size": min, "sequential": sum}.get(combined._mode, max)
    return total(lengths)


def flat_loaders(loaders: Any) -> list[Any]:
    """Each loader in whatever a `*_dataloader` method may return."""
    return combined_loader(loaders, "sequential").flattened


# Each `CombinedLoader` gives it. It is between Lightning and torch: nothing that a user could act on.
LEAF_SPEC_WARNING = r"`isinstance\(treespec, LeafSpec\)` is deprecated"


def ignore_leaf_spec_warning() -> None:
    warnings.filterwarnings("ignore", LEAF_SPEC_WARNING)


class _TrainersOwn:
    """An inherited method, from the attached Trainer's package.

    A Trainer takes a hook to be overridden if its code differs from its own package's, if only in the docstring.
    """

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: Any, kind: type) -> Any:
        other = _NEW if instance is not None and package_of(attached_trainer(instance)) is _OLD else _OLD
        bases = kind.__mro__[kind.__mro__.index(self.owner) + 1 :]
        base = next(
            each for each in bases if self.name in vars(each) and not each.__module__.startswith(other.__name__)
        )
        return vars(base)[self.name].__get__(instance, kind)


def _following_the_trainer(joint: type) -> None:
    new, old = joint.__bases__
    for name in dir(new):
        methods = [inspect.getattr_static(base, name, None) for base in (new, old)]
        if not name.startswith("_") and all(map(inspect.isfunction, methods)):
            first, second = (method.__code__ for method in methods)
            if first != second:
                setattr(joint, name, _TrainersOwn(joint, name))


if TYPE_CHECKING:
    from lightning.pytorch import Callback as Callback
    from lightning.pytorch import LightningDataModule as LightningDataModule
    from lightning.pytorch import LightningModule as LightningModule
    from lightning.pytorch.callbacks import ModelCheckpoint as Checkpointer
    from lightning.pytorch.plugins import TorchCheckpointIO as DefaultIO
else:

    class Callback(_NEW.Callback, _OLD.Callback):
        """A callback for either Trainer."""

    class LightningDataModule(_NEW.LightningDataModule, _OLD.LightningDataModule):
        """A data module for either Trainer."""

    class LightningModule(_NEW.LightningModule, _OLD.LightningModule):
        """A LightningModule for either Trainer."""

    class Checkpointer(_NEW.callbacks.ModelCheckpoint, _OLD.callbacks.Checkpoint):
        """One that either Trainer runs last. Named as Lightning's, it would make that ambiguous in configs."""

    class DefaultIO(_NEW.plugins.TorchCheckpointIO, _OLD.plugins.TorchCheckpointIO):
        """Lightning's checkpoint plugin, for either Trainer. Its name too must not be Lightning's."""

    _following_the_trainer(LightningDataModule)
    _following_the_trainer(LightningModule)
