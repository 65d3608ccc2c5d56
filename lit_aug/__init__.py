"""Lightning data modules that augment whole batches on the device, differently for every sample.

Give `AugmentedDataModule` your datasets, or `ClassificationDataModule` or `ColorizationDataModule` a folder, with a
pipeline from `lit_aug.transforms` or `lit_aug.recipes`. `DataModuleWrapper` adds one to a data module that you have.
`load` opens a checkpoint for prediction. The help of each name has an example.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lit_aug.core.errors import (
    DataError,
    InputError,
    InputTypeError,
    LitAugError,
    MissingDataError,
    MissingDependencyError,
)

if TYPE_CHECKING:
    from lit_aug import datasets, engine, functional, metrics, nn, recipes, transforms
    from lit_aug.callbacks import (
        BatchPreview,
        GraphLogger,
        HintCurve,
        MetricTracker,
        MistakeReport,
        PipelineProfiler,
        PolicyLearner,
        PredictionWriter,
        log_graph,
        write_preview,
    )
    from lit_aug.checkpoint.saving import AtomicCheckpointIO
    from lit_aug.datamodules import (
        AugmentedDataModule,
        ClassificationDataModule,
        ColorizationDataModule,
        DataModuleWrapper,
        Schedule,
        valid_rows,
    )
    from lit_aug.inference import Prediction, Predictor, load
    from lit_aug.tasks import Classifier, Colorizer

__version__ = "0.1.0"

_SUBPACKAGES = ("datasets", "engine", "functional", "metrics", "nn", "recipes", "transforms")
_HOMES = ("checkpoint.saving", "datamodules", "callbacks", "tasks", "inference")

__all__ = [
    "AtomicCheckpointIO",
    "AugmentedDataModule",
    "BatchPreview",
    "ClassificationDataModule",
    "Classifier",
    "ColorizationDataModule",
    "Colorizer",
    "DataError",
    "DataModuleWrapper",
    "GraphLogger",
    "HintCurve",
    "InputError",
    "InputTypeError",
    "LitAugError",
    "MetricTracker",
    "MissingDataError",
    "MissingDependencyError",
    "MistakeReport",
    "PipelineProfiler",
    "PolicyLearner",
    "Prediction",
    "PredictionWriter",
    "Predictor",
    "Schedule",
    "datasets",
    "engine",
    "functional",
    "load",
    "log_graph",
    "metrics",
    "nn",
    "recipes",
    "transforms",
    "valid_rows",
    "write_preview",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lit_aug.transforms` alone does not wait for Lightning."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for home in _HOMES if name in __all__ else ():
        if name in (package := importlib.import_module(f"{__name__}.{home}")).__all__:
            return globals().setdefault(name, getattr(package, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
