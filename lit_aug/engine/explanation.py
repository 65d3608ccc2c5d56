"""A dry run that says, in words, what fuses."""

from itertools import groupby

from lit_aug.engine.deform import Deform
from lit_aug.engine.frame import Frame
from lit_aug.engine.fusion import Fuser, Stage
from lit_aug.engine.steps import Call


class Explanation(Fuser):
    """Collects a few lines for each stage instead of running it."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._stages: list[list[str]] = []

    def run_stage(self, stage: Stage, reason: str | None) -> None:
        lines = []
        if stage.moves:
            how = f"one {stage.filter.interpolation} resampling" if stage.filter else "one exact copy"
            lines.append(f"{how}: {_joined(stage.move_names)}")
        if stage.pixel_steps:
            lines.append(f"values: {_joined(stage.pixel_names)}")
        self._stages.append(lines + ([f"(fusion stops: {reason})"] if reason else []))

    def run_deform(self, step: Deform, name: str) -> None:
        self._stages.append([f"one {step.interpolation} resampling of its own: {name}"])

    def run_call(self, step: Call, name: str) -> None:
        self._stages.append([f"called by itself: {name}"])

    def __str__(self) -> str:
        stages = (f"stage {n}  " + "\n         ".join(lines) for n, lines in enumerate(self._stages, 1))
        return "\n".join(stages) or "no stages: the images are only converted to float"


def _joined(names: list[str]) -> str:
    return " + ".join(name for name, _ in groupby(names))
