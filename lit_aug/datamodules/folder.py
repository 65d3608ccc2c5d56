"""What the task data modules share: a folder of photographs, or the demo data."""

import functools
from pathlib import Path
from typing import Any, Literal

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.core.config import class_path
from lit_aug.core.errors import InputError
from lit_aug.datamodules.augmented import AugmentedDataModule
from lit_aug.datasets import DemoScenes, Photos, layout
from lit_aug.datasets.files import existing_folder, gather_images

LoadSize = int | Literal["auto"] | None

_HEADROOM = 2  # a random crop of a quarter of the area still has a source pixel for each of its own
_SIZE_BLIND = (
    T.RandomHorizontalFlip,
    T.RandomVerticalFlip,
    T.ColorJitter,
    T.RandomGrayscale,
    T.Identity,
    T.ToDtype,
)


class FolderDataModule(AugmentedDataModule):
    """A subclass says how files become splits, and what their labels are."""

    def __init__(
        self,
        root: str | Path | None,
        image_size: int,
        val_fraction: float,
        load_size: LoadSize,
        inputs: list[str] | str | Path | None,
        **options: Any,
    ) -> None:
        super().__init__(train=None, val=None, test=None, predict=None, **options)
        self.root = None if root is None else Path(root).expanduser().absolute()
        self.image_size = image_size
        self.val_fraction = checks.number("val_fraction", val_fraction, 0, 1)
        if val_fraction == 1:
            raise InputError("val_fraction must be below 1, got 1, which leaves nothing to train on")
        self.load_size = load_size if load_size in ("auto", None) else checks.integer("load_size", load_size, 1)
        self.inputs = None if inputs is None else [str(each) for each in checks.items(inputs)]
        self._opened: dict[str, Any] = {}

    @functools.cached_property
    def splits(self) -> layout.Splits:
        """The files of each split. The folder is read once, on first use."""
        assert self.root is not None
        return self._read_splits(existing_folder(self.root))

    def source(self, split: str) -> Any:
        if split not in self._opened:
            self._opened[split] = self._unlabelled() if split == "predict" else self._dataset(split)
        return self._opened[split]

    def state_dict(self) -> dict[str, Any]:
        settings = {
            "root": None if self.root is None else str(self.root),
            "image_size": self.image_size,
            "val_fraction": self.val_fraction,
            "load_size": self.load_size,
            "batch_size": self.batch_size,
        }
        return super().state_dict() | {"class_path": class_path(type(self)), "settings": settings}

    def _read_splits(self, root: Path) -> layout.Splits:
        raise NotImplementedError

    def _labels(self, entries: list[layout.Entry]) -> list[int] | None:
        return None

    def _demo(self, split: str) -> DemoScenes:
        return DemoScenes(split, self.image_size, labelled=False)

    def _dataset(self, split: str) -> Photos | DemoScenes | None:
        if self.root is None:
            return self._demo(split)
        if not (entries := self.splits.get(split)):
            return None
        paths = [entry.path for entry in entries]
        return Photos(paths, self._labels(entries), root=self.root, load_size=self._load_size(split))

    def _unlabelled(self) -> Photos | DemoScenes:
        if self.inputs is None and self.root is None:
            return DemoScenes("test", self.image_size, labelled=False)
        inputs = self.inputs or [str(existing_folder(str(self.root)))]
        return Photos(gather_images(inputs), load_size=self._load_size("predict"))

    def _load_size(self, split: str) -> int | None:
        return useful_size(self.pipeline(split)) if isinstance(self.load_size, str) else self.load_size

    def _missing(self, split: str) -> str:
        hint = ", and val_fraction holds nothing out" if split == "val" else ""
        return f"there is no {split} data: {self.root} has no {split} folder with images{hint}"


def useful_size(pipeline: T.Compose | None) -> int | None:
    """The short side beyond which `pipeline` gains nothing; None if it counts in the photograph's pixels."""
    first = next((leaf for leaf in pipeline.leaves() if not isinstance(leaf, _SIZE_BLIND)), None) if pipeline else None
    if isinstance(first, T.Resize | T.RandomResizedCrop) and first.interpolation != "nearest":
        return _HEADROOM * max(checks.items(first.size or getattr(first, "max_size", None)))
    return None
