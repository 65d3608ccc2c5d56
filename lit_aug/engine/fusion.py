"""Gathers steps into stages: at most one resampling, then steps that change values."""

import functools
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.engine.deform import Deform
from lit_aug.engine.fills import fill_of, with_fill
from lit_aug.engine.frame import Frame, changed, size_text
from lit_aug.engine.geometry import Border, Filter, Geometric, Turn, Warp
from lit_aug.engine.mapping import Mapping, Move, fold
from lit_aug.engine.pixels import PixelStep
from lit_aug.engine.steps import Barrier, Call, Step
from lit_aug.functional import _options


@dataclass(eq=False)
class Stage:
    """What a back end runs in one go."""

    frame: Frame  # of the stage's input
    moves: list[Move] = field(default_factory=list)
    pixel_steps: list[PixelStep] = field(default_factory=list)
    move_names: list[str] = field(default_factory=list)
    pixel_names: list[str] = field(default_factory=list)
    fill_scale: float | None = None  # what the fill is divided by, if not by the frame's `value_scale`
    may_overwrite: bool = False  # whether the input is an earlier stage's result, which nobody else has
    final_form: tuple[torch.dtype, torch.memory_format] | None = None  # of the pipeline, if this stage ends it

    @property
    def sizes(self) -> NDArray:
        """Of the stage's output."""
        return self.moves[-1].sizes if self.moves else self.frame.sizes

    @property
    def filter(self) -> Filter | None:
        for move in self.moves:
            if found := move.step.filter:
                return found
        return None

    @property
    def border(self) -> Border | None:
        for move in self.moves:
            if found := move.step.border:
                return found
        return None

    @functools.cached_property
    def mapping(self) -> Mapping:
        return fold(self.moves, self.frame.sizes)

    @property
    def resting(self) -> NDArray | None:
        """`(B,)`: the samples that no move takes, if there are any and they can stay where they are."""
        resting, sizes = np.ones(len(self.sizes), bool), self.frame.sizes
        for move in self.moves:
            if move.step.rows is None:
                return None
            resting &= ~move.step.rows
        return resting if np.count_nonzero(resting) and (self.sizes is sizes or (self.sizes == sizes).all()) else None

    @property
    def fill(self) -> NDArray | None:
        """One value per channel on the working scale, if any pixel can be fill."""
        if (border := self.border) is None or border.mode != "constant":
            return None
        return _options.scaled_fill(border.fill, self.frame.channels, self.fill_scale or self.frame.value_scale)

    @property
    def overshoots(self) -> bool:
        """Whether resampling can take a uint8 picture outside 0..1, which must then be clamped."""
        return self.frame.value_scale > 1 and self.filter is not None and self.filter.interpolation == "bicubic"

    def conflict(self, step: Geometric) -> str | None:
        """Why fusing `step` into this stage would change the result, if it would."""
        if self.pixel_steps:
            return "geometry follows a change of values"
        ours, theirs = self.filter, step.filter
        if ours and theirs and ours != theirs:
            return "the interpolation differs"
        if ours and theirs and ours.interpolation == "nearest" and self._shrinks():
            return "nearest-neighbour shrinking drops pixels"
        if isinstance(step, Turn) and self.border and self.border.mode != "constant":
            return f"{self.border.mode} padding needs finished pixels"
        if step.border is None:
            return None
        if step.border.mode != "constant":
            return f"{step.border.mode} padding needs finished pixels" if ours or self.border else None
        return "the border differs" if self.border and not _same_border(self.border, step.border) else None

    def _shrinks(self) -> bool:
        return any(move.step.filter and move.step.border is None for move in self.moves)


def _same_border(first: Border, second: Border) -> bool:
    same_fill = first.fill == second.fill or len({*first.fill, *second.fill}) == 1
    return same_fill and (first.mode, first.mask_fill) == (second.mode, second.mask_fill)


class Fuser:
    """Takes steps one at a time, and hands on each stage as soon as nothing more can join it."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.ended_by: str | None = None
        self.chosen_dtype: torch.dtype | None = None  # of the result, if not that of the input
        self._stage = Stage(frame)

    def add(self, step: Step, name: str) -> None:
        """Append the step of the transform called `name`."""
        if self.ended_by:
            raise InputError(f"{self.ended_by} must end the pipeline, but {name} follows it; move {name} inside it")
        if (self.frame.converted or self.frame.split_by) and any(fill := fill_of(step)):
            step = with_fill(step, self.frame.on_input_scale(*fill))
        if isinstance(step, Geometric):
            self._add_move(step, name)
        elif isinstance(step, PixelStep):
            self._add_pixel_step(step, name)
        elif isinstance(step, Barrier):
            self.flush(name)
        elif isinstance(step, Deform):
            self.flush(None)
            self._check_bicubic(step.interpolation, name, self.frame.is_mixed)
            self._check_fill(step.padding, name)
            self.run_deform(step, name)
        elif isinstance(step, Call):
            self.flush(None)
            self._check_order(step, name)
            self.run_call(step, name)
            self.frame = step.after(self.frame, name)
            self.ended_by = name if step.ends_pipeline else None
            self._stage = Stage(self.frame)
        else:
            raise InputTypeError(
                f"{name} gave a {type(step).__name__}, which is no kind of step that the engine can run"
            )

    def flush(self, reason: str | None) -> None:
        """End the current stage."""
        stage, self._stage = self._stage, Stage(self.frame)
        if stage.moves or stage.pixel_steps:
            self.run_stage(stage, reason)

    def run_stage(self, stage: Stage, reason: str | None) -> None:
        raise NotImplementedError

    def watch_range(self, step: PixelStep, name: str) -> None:
        """Called before `step` joins the stage, by those that have values to look at."""

    def run_deform(self, step: Deform, name: str) -> None:
        raise NotImplementedError

    def run_call(self, step: Call, name: str) -> None:
        raise NotImplementedError

    def _add_move(self, step: Geometric, name: str) -> None:
        if isinstance(step, Warp):
            self._check_bicubic(step.interpolation, name, False)
        self._check_fill(step.border, name)
        rescaled = self._stage.frame.value_scale != self.frame.value_scale
        if reason := self._stage.conflict(step) or (rescaled and "the values' scale differs"):
            self.flush(reason)
        move = Move.of(step, self.frame.sizes)
        if move.sizes is not self.frame.sizes and np.count_nonzero(move.sizes < 1):
            raise InputError(f"{name} leaves nothing of an image of size {size_text(self.frame.sizes[0])}")
        self._stage.moves.append(move)
        self._stage.move_names.append(name)
        spacing = self.frame.spacing
        if spacing is None and move.sizes is self.frame.sizes:
            return
        if spacing is not None and not isinstance(step, Warp):  # a warp moves the subject through a fixed grid
            spacing = np.einsum("bi,bij->bj", spacing, np.abs(move.matrix[:, :-1, :-1]))
        self.frame = changed(self.frame, sizes=move.sizes, spacing=spacing)

    def _check_fill(self, border: Border | None, name: str) -> None:
        window = None if self.frame.rescaled_by else self.frame.windowed_by
        if window and border and not all(0 <= value <= 1 for value in border.fill):
            raise InputError(f"{name}'s fill must be in 0..1 after {window}, got {border.fill}; or move it before")

    def _check_bicubic(self, interpolation: str, name: str, has_filler: bool) -> None:
        if interpolation == "bicubic" and (has_filler or self.frame.spatial_dims > 2):
            raise InputError(
                f"{name} cannot be bicubic on {'mixed sizes' if has_filler else 'volumes'}; use 'bilinear'"
            )

    def _check_order(self, step: PixelStep | Call, name: str) -> None:
        if step.needs_unit_range and self.frame.rescaled_by:
            raise InputError(
                f"{name} expects values in 0..1, but comes after {self.frame.rescaled_by}; "
                f"move {self.frame.rescaled_by} to the end of the pipeline"
            )

    def _add_pixel_step(self, step: PixelStep, name: str) -> None:
        self._check_order(step, name)
        self.watch_range(step, name)
        stage = self._stage
        if step.needs_unit_range and not stage.pixel_steps and stage.border and any(stage.border.fill):
            self._check_unit_fill(stage.fill, name)
        self._stage.pixel_steps.append(step.prepare(self.frame, name))
        self._stage.pixel_names.append(name)
        self.frame = step.after(self.frame, name)

    def _check_unit_fill(self, fill: NDArray | None, name: str) -> None:
        if fill is not None and abs(fill).max() > 1:
            raise InputError(f"{name} expects values in 0..1, but the float images were filled with {fill.max():g}")
