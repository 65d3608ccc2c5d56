"""A quiet Trainer."""

from lightning.pytorch import Trainer


def trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0, **quiet, **options})
