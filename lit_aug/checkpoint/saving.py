"""Saves checkpoints so that a kill or a full disk never costs the previous one."""

import io
from pathlib import Path
from typing import Any

import torch
from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]

from lit_aug.compat.lightning import DefaultIO, has_default_checkpoint_io
from lit_aug.core.files import remove_abandoned_drafts, write_atomically

__all__ = ["AtomicCheckpointIO"]


class AtomicCheckpointIO(DefaultIO):
    """A Trainer plugin with which a kill or a full disk during a save leaves the previous checkpoint whole.

    It writes a temporary file beside the checkpoint, flushes it and renames it. Lightning's default writes to
    `TMPDIR`, and from another file system copies that over the old checkpoint. Remote URLs are saved as Lightning
    saves them. A save that fails raises an `OSError` that is also a `DataError`.

    lit_aug's data modules and tasks install it, unless you or the strategy chose another plugin. In any other run,
    pass `Trainer(plugins=[AtomicCheckpointIO()])`.

    Examples:
        >>> import lit_aug
        >>> plugin = lit_aug.AtomicCheckpointIO()
        >>> plugin.save_checkpoint({"epoch": 3}, "last.ckpt")
        >>> plugin.load_checkpoint("last.ckpt")
        {'epoch': 3}
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        """Write a checkpoint, whole or not at all.

        Args:
            checkpoint: What Lightning has collected.
            path: A local file or a remote URL.
            storage_options: Passed on to Lightning's default plugin, which refuses any.
        """
        filesystem, local = url_to_fs(str(path))
        if storage_options is not None or not isinstance(filesystem, LocalFileSystem):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        folder = Path(local).parent
        # The run that follows a killed one has a new version, and would never come by the old one's draft.
        is_versioned = folder.parent.name.startswith("version_")
        for each in folder.parents[1].glob("version_*") if is_versioned else [folder.parent]:
            remove_abandoned_drafts(each / folder.name)
        # Through memory, as in Lightning: torch's own writer does not say why a write failed.
        torch.save(checkpoint, contents := io.BytesIO())
        write_atomically(Path(local), contents.getbuffer())


def protect_checkpoints(trainer: Any) -> None:
    """Give a Trainer `AtomicCheckpointIO`, unless the user or the strategy has chosen how it saves."""
    if has_default_checkpoint_io(trainer):
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()
