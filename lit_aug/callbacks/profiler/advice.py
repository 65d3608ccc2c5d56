"""What sets the pace of a run, and what to change."""

from collections.abc import Iterator

from lightning.pytorch import Trainer

from lit_aug.callbacks.context import our_datamodule
from lit_aug.compat.trainer import training_loaders
from lit_aug.datasets.parallel import usable_cores

_PACE = {
    "data": "The workers set the pace.",
    "copy": "The copy sets the pace.",
    "augment": "Augmenting sets the pace.",
    "model": "The model sets the pace.",
    "other": "Logging and callbacks set the pace.",
}
_WORTH_ADVICE = 0.2  # of a step


def advice_for(milliseconds: dict[str, float], trainer: Trainer) -> list[str]:
    """The first line begins with what takes longest."""
    slowest, *others = sorted(milliseconds, key=milliseconds.__getitem__, reverse=True)
    large = [
        each for each in others if each != "model" and milliseconds[each] > _WORTH_ADVICE * sum(milliseconds.values())
    ]
    first, *rest = (line for phase in (slowest, *large) for line in _advice(phase, trainer))
    is_read_here = slowest == "data" and not getattr(training_loaders(trainer)[0], "num_workers", 0)
    return [f"{'Reading sets the pace, with no workers.' if is_read_here else _PACE[slowest]} {first}", *rest]


def _advice(phase: str, trainer: Trainer) -> Iterator[str]:
    on_cuda, is_ours = trainer.strategy.root_device.type == "cuda", our_datamodule(trainer) is not None
    loader = training_loaders(trainer)[0]
    if phase == "data":
        yield from _data_advice(trainer)
    elif phase == "copy" and on_cuda and not getattr(loader, "pin_memory", True):
        yield "Set pin_memory=True, so that copies to the GPU do not block."
    elif phase == "copy":
        yield "To copy less, keep images uint8, crop first in the pipeline, and set load_size or on_device."
    elif phase == "augment" and is_ours:
        yield (
            "To augment faster, print datamodule.train_transform.explain() to see what does not fuse, crop or resize "
            "first, keep images uint8 until the pipeline, and leave fuse and backend at their defaults."
        )
    elif phase == "augment":
        yield "on_after_batch_transfer takes long. A lit_aug Compose fuses its steps into one pass."
    elif phase == "other":
        yield "For less logging, raise log_every_n_steps, and save checkpoints less often."
    elif on_cuda and trainer.precision == "32-true":
        yield 'Try precision="bf16-mixed" or torch.compile.'
    else:
        yield "Try torch.compile or smaller images."


def _data_advice(trainer: Trainer) -> Iterator[str]:
    loader, datamodule = training_loaders(trainer)[0], our_datamodule(trainer)
    workers, spare = getattr(loader, "num_workers", 0), usable_cores() // trainer.num_devices - 1
    if workers < spare:
        more = f"To wait less for data, raise num_workers from {workers} toward {spare}"
    else:
        more = f"With num_workers={workers} no core is spare. To wait less for data, store smaller images"
    decodes_again = datamodule is not None and getattr(datamodule, "cache", None) is None
    yield f'{more}, or pass cache="memory".' if decodes_again else f"{more}."
    if workers and not getattr(loader, "persistent_workers", True):
        yield "Set persistent_workers=True, so that workers do not start again in every epoch."
    if datamodule is None:
        yield "What the dataset augments counts as waiting. lit_aug.DataModuleWrapper does it on whole batches."
