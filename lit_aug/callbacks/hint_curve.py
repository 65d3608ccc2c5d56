"""Scores a colorizer against the number of hints, beside what needs no learning."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from PIL import Image
from torch import Tensor

from lit_aug.callbacks.base import Observer
from lit_aug.callbacks.context import datamodule_of, repeats_another_rank, roles_of, stage_of
from lit_aug.callbacks.loggers import run_folder, save_png
from lit_aug.callbacks.previews.chart import line_chart
from lit_aug.callbacks.previews.sheet import image_rows, sheet
from lit_aug.callbacks.tables import write_csv
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.files import as_path, is_file
from lit_aug.core.random import Draw, hash_keys
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.padding import real_rows
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.functional import colorized, paint_hints
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE
from lit_aug.metrics import CIEDE2000, PSNR, Colorfulness
from lit_aug.metrics._color import has_colour

_SCORES = ("PSNR (dB)", "CIEDE2000", "colourfulness")
_SHOWN = 8


class HintCurve(Observer):
    """After `validate` and `test`, prints a colorizer's PSNR, CIEDE2000 and colourfulness for several numbers of hints.

    It replaces the batch's hints by its own: squares of the true colour at uniform positions, the same for a sample in
    every run. Beside the model stand grey and the nearest hint's colour. It writes `<stage>_hints.csv`, the curve
    `<stage>_hints.png`, and `<stage>_pictures.png`. Grey images are left out of the scores, with a warning.

    Args:
        folder: Where the files go; by default the run's folder.
        counts: The numbers of hints.
        patch_size: A hint's side in pixels.
        baselines: More rows, each a function from `inputs` to ab / 110.

    Attributes:
        scores: Of the last run, by method and number of hints: the three means over the images.
        written: The files of the last run.

    Examples:
        >>> import lightning, lit_aug
        >>> data = lit_aug.ColorizationDataModule(image_size=16, batch_size=64)
        >>> curve = HintCurve("report", counts=(0, 10))
        >>> trainer = lightning.Trainer(callbacks=curve, limit_val_batches=1, logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(lit_aug.Colorizer(), data, verbose=False)  # doctest: +ELLIPSIS
        64 images, with hints of 2 x 2 pixels
        ...
        >>> curve.scores["nearest hint"][10][0] > curve.scores["grey"][10][0]
        True
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        counts: Sequence[int] = (0, 1, 10, 100),
        patch_size: int = 2,
        baselines: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
    ) -> None:
        super().__init__()
        self.folder = None if folder is None else str(as_path(folder))
        self.counts = sorted({checks.integer("counts", each, 0) for each in checks.items(counts)} or {0})
        self.patch_size = checks.integer("patch_size", patch_size, 1)
        self.baselines = dict(baselines or {})
        self.scores: dict[str, dict[int, list[float]]] = {}
        self.written: list[str] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.folder is not None and is_file(self.folder):
            raise InputError(f"the output must be a folder, but {self.folder} is a file")
        self._metrics = PSNR(), CIEDE2000(), Colorfulness()
        self._rows: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
        self._has_colour: list[Tensor] = []
        self._pictures: dict[str, list[Image.Image]] = {}

    def _on_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if trainer.state.fn == "fit":
            return
        parts = Parts(batch, roles_of(trainer, stage_of(trainer)))
        given, target = parts.image, parts.items.get("target", parts.items.get(1))
        if not (isinstance(target, Tensor) and target.shape == (len(given), 2, *given.shape[2:])):
            raise InputError("HintCurve needs the (inputs, target) that ColorHints gives")
        real = real_rows(trainer, dataloader_idx, batch_idx, len(given))
        lab = torch.cat([given[:, :1].float() * L_SCALE + L_MIDDLE, target.float() * AB_SCALE], 1)
        corners, truth = self._corners(trainer, batch_idx, given), colorized(given, target)
        shown = {"grey": colorized(given, torch.zeros_like(target))}
        with trainer.precision_plugin.val_step_context():
            model = getattr(pl_module, "for_lightness", lambda _: pl_module)(given)
        for count in self.counts:
            own = corners[:, : max(count, 1)]
            inputs = paint_hints(
                lab, own[..., 0], own[..., 1], self._side(given) * (count > 0), mask=given.shape[1] > 3
            )
            results = {name: method(inputs) for name, method in self.baselines.items()}
            results["nearest hint"] = _nearest_hint(inputs, own, self._side(given))
            with trainer.precision_plugin.val_step_context():
                results["model"] = model(inputs.to(given.dtype))
            for name, ab in results.items():
                self._score(name, count, colorized(inputs, ab), truth, real)
            shown[f"{count} hint{'s' * (count != 1)}"] = colorized(inputs, results["model"])
        self._has_colour.append(has_colour(truth)[real])
        self._score("grey", 0, shown["grey"], truth, real)
        self._score("truth", 0, truth, truth, real)
        for title, pictures in (shown | {"truth": truth}).items():
            kept = self._pictures.setdefault(title, [])
            if len(wanted := pictures[real][: _SHOWN - len(kept)]):
                kept += image_rows(title, list(wanted.cpu()), is_unit=True)[title]

    def _on_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            return
        own = {key: torch.cat(rows).cpu() for key, rows in self._rows.items()}
        ranks = [(own, [each.cpu() for each in self._has_colour])]
        if trainer.world_size > 1:
            ranks = from_all_ranks(({}, []) if repeats_another_rank(trainer) else ranks[0])
        self.scores, self.written = {}, []
        if not (rows := {key: torch.cat([each[key] for each, _ in ranks if each]) for key in ranks[0][0]}):
            return
        scored = torch.cat([flags for _, batches in ranks for flags in batches])
        if not scored.any():
            raise InputError(f"all {len(scored)} images are grey, so scores would say nothing of colour")
        for (name, count), values in rows.items():
            self.scores.setdefault(name, {})[count] = values[scored].double().mean(0).tolist()
        if not scored.all():
            self._say_once("grey", f"found that {(~scored).sum()} of {len(scored)} images are grey, and are left out")
        if trainer.is_global_zero:
            self.scores = {"grey": dict.fromkeys(self.counts, self.scores.pop("grey")[0])} | self.scores
            print(f"{scored.sum()} images, with hints of {self.patch_size} x {self.patch_size} pixels\n{self._table()}")
            self._write(f"{self.folder or run_folder(trainer)}/{stage_of(trainer)}")

    on_validation_batch_end = on_test_batch_end = _on_batch_end
    on_validation_epoch_end = on_test_epoch_end = _on_end

    def _side(self, inputs: Tensor) -> int:
        return min(self.patch_size, *inputs.shape[2:])

    def _corners(self, trainer: Trainer, batch_idx: int, inputs: Tensor) -> Tensor:
        """`(B, N, 2)` tops and lefts. Fewer hints are the first of more."""
        ids = getattr(datamodule_of(trainer), "tickets", None)
        if ids is None or UNKNOWN in ids.index or len(ids.index) != len(inputs):
            keys = hash_keys(trainer.global_rank, batch_idx, np.arange(len(inputs)))
        else:
            keys = hash_keys(ids.index)
        last = np.subtract(inputs.shape[2:], self._side(inputs))
        return torch.from_numpy(Draw(keys).integers(0, last, shape=(max(1, self.counts[-1]), 2))).to(inputs.device)

    def _score(self, name: str, count: int, result: Tensor, truth: Tensor, real: Tensor | slice) -> None:
        self._rows[name, count].append(torch.stack([each.per_image(result, truth) for each in self._metrics], 1)[real])

    def _methods(self) -> dict[str, dict[int, list[float]]]:
        return {name: scores for name, scores in self.scores.items() if name != "truth"}

    def _table(self) -> str:
        lines, width = [], max(map(len, self.scores)) + 12
        for place, title in enumerate(_SCORES):
            lines.append(f"{title + ', hints:':<{width}}" + "".join(f"{count:>8}" for count in self.counts))
            for name, scores in (self.scores if title == "colourfulness" else self._methods()).items():
                lines.append(f"  {name:<{width - 2}}" + "".join(f"{each[place]:8.2f}" for each in scores.values()))
        return "\n".join(lines)

    def _write(self, start: str) -> None:
        self.written = [f"{start}_hints.csv", f"{start}_hints.png", f"{start}_pictures.png"]
        table: list[list[Any]] = [["method", "hints", "psnr", "ciede2000", "colorfulness"]]
        for name, scores in self.scores.items():
            table += [[name, count, *(f"{each:.4f}" for each in row)] for count, row in scores.items()]
        write_csv(self.written[0], table)
        places = {count: math.log10(max(count, 0.3)) for count in self.counts}
        curves = {
            name: [{places[count]: row[0] for count, row in own.items()}] for name, own in self._methods().items()
        }
        ticks = {str(count): place for count, place in places.items()}
        save_png(line_chart(f"Mean {_SCORES[0]} by the number of hints", curves, "hints", ticks), self.written[1])
        save_png(sheet(self._pictures, title="The first images, coloured from more and more hints"), self.written[2])


def _nearest_hint(inputs: Tensor, corners: Tensor, side: int) -> Tensor:
    """Each pixel takes the colour of the closest patch."""
    (height, width), hints = inputs.shape[2:], inputs[:, 1:3].flatten(2)
    colors = hints.gather(2, (corners[..., 0] * width + corners[..., 1])[:, None].expand(-1, 2, -1))
    down, across = (
        (torch.arange(length, device=inputs.device)[:, None] - (corners[:, None, :, axis] + (side - 1) / 2)).square()
        for axis, length in enumerate((height, width))
    )
    nearest = torch.cat([(rows[:, :, None] + across[:, None]).argmin(3) for rows in down.split(16, 1)], 1)
    return colors.gather(2, nearest.flatten(1)[:, None].expand(-1, 2, -1)).unflatten(2, (height, width))
