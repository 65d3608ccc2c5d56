"""Learned policies as scalars for the loggers, and as files."""

from collections.abc import Sequence

from lit_aug.core.files import writing_to
from lit_aug.transforms import LearnablePolicy


def scalars(policies: Sequence[LearnablePolicy]) -> dict[str, float]:
    """The probability of each op, and its magnitude if it has one."""
    values = {}
    for label, policy in _labelled(policies):
        ops = policy.get_extra_state()
        columns = policy.probabilities.tolist(), policy.magnitudes.tolist(), policy.has_magnitude.tolist()
        for place, (op, probability, magnitude, has_magnitude) in enumerate(zip(ops, *columns, strict=True)):
            name = op if ops.count(op) == 1 else f"{op}_{place}"
            values[f"policy{label}/probability/{name}"] = probability
            if has_magnitude:
                values[f"policy{label}/magnitude/{name}"] = magnitude
    return values


def export(policies: Sequence[LearnablePolicy], folder: str, filename: str) -> None:
    """`folder` may be on any file system that Lightning logs to."""
    stem, dot, suffix = filename.rpartition(".") if "." in filename else (filename, "", "")
    for label, policy in _labelled(policies):
        with writing_to(f"{folder}/{stem}{label}{dot}{suffix}") as path:
            policy.export(path)


def _labelled(policies: Sequence[LearnablePolicy]) -> list[tuple[str, LearnablePolicy]]:
    return [(f"_{number}" if number else "", policy) for number, policy in enumerate(policies)]
