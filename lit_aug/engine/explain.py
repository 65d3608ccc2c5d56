"""A program in words: what fuses, which back end runs each kernel, and why anything falls to torch."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby

from lit_aug.engine import fusion
from lit_aug.engine.describe import Signature
from lit_aug.engine.program import Chain, Kernel, PaintHints, Program, RunNested, Stage
from lit_aug.engine.steps.base import Nested, Pair
from lit_aug.engine.steps.batches import Hints


def explain(program: Program, whose: str = "") -> str:
    signatures = program.key.signatures
    kernels, numbers, lines = list(_kernels(program)), count(1), []
    for number, stage in enumerate(program.stages):
        own = [f"kernel {next(numbers)} {text}" for place, text in kernels if place == number]
        reason = [f"(fusion stops: {stage.reason})"] if stage.reason else []
        lines.append(f"stage {number + 1}{whose}  " + "\n         ".join([*_steps(stage, signatures), *own, *reason]))
    return "\n".join(lines) or "no stages: the images are only converted to float"


def _steps(stage: Stage, signatures: Sequence[Signature]) -> Iterator[str]:
    if stage.alone is not None:
        step = signatures[stage.alone]
        kinds = {Hints: "inputs and target", Pair: "inputs and target", Nested: "on the images alone"}
        known = kinds.get(step.kind, "called by itself")
        yield f"{f'one {step.filter.interpolation} resampling of its own' if step.filter else known}: {step.name}"
    elif not stage.moves and not stage.values:
        yield "conversion to the final dtype and memory format"
    if moves := [signatures[step] for step in stage.moves]:
        filter = fusion.filter_of(moves)
        yield f"{f'one {filter.interpolation} resampling' if filter else 'one exact copy'}: {_names(moves)}"
    if stage.values:
        yield f"values: {_names([signatures[step] for step in stage.values])}"


def _names(steps: Sequence[Signature]) -> str:
    return " + ".join(name for name, _ in groupby(step.name for step in steps))


def _kernels(program: Program) -> Iterator[tuple[int, str]]:
    """Each kernel's stage and description."""
    for instruction in program.instructions:
        if isinstance(instruction, Chain | PaintHints):
            where = f"on {instruction.backend}" + (f" ({instruction.reason})" if instruction.reason else "")
        if isinstance(instruction, PaintHints):
            yield instruction.stage, f"{where}: to_lab, paint_hints"
        elif isinstance(instruction, RunNested):
            yield from ((instruction.stage, text) for _, text in _kernels(instruction.program))
        elif isinstance(instruction, Chain):
            target = "" if instruction.role == "image" else f", for the {instruction.role} at {instruction.key!r}"
            yield from ((kernel.stage, f"{where}{target}: {_work(kernel)}") for kernel in instruction.kernels)


def _work(kernel: Kernel) -> str:
    slots = ["|".join(op.name for op in slot.ops) or slot.name for slot in kernel.slots]
    repeats = [(text, len(list(same))) for text, same in groupby(slots)]
    words = ["resample"] * kernel.moves + [text if times == 1 else f"{times} x {text}" for text, times in repeats]
    return ", ".join(words) or "copy"
