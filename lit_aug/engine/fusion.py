"""The rules of fusion: which moves can share one resampling without changing what a pipeline means."""

from collections.abc import Sequence

from lit_aug.engine.describe import Signature
from lit_aug.engine.steps.geometry import Filter, Rot90, Stretch, Warp


def filter_of(moves: Sequence[Signature]) -> Filter | None:
    return next((move.filter for move in moves if move.filter), None)


def border_of(moves: Sequence[Signature]) -> tuple[str, int] | None:
    return next((move.border for move in moves if move.border), None)


def conflict(moves: Sequence[Signature], move: Signature) -> str | None:
    """Why `move` cannot join `moves`, if it cannot."""
    ours, theirs, border = filter_of(moves), move.filter, border_of(moves)
    if ours and theirs and ours != theirs:
        return "the interpolation differs"
    if theirs and theirs.interpolation == "nearest" and any(each.filter and not each.border for each in moves):
        return "nearest-neighbour shrinking drops pixels"
    if issubclass(move.kind, Rot90) and border and border[0] != "constant":
        return f"{border[0]} padding needs finished pixels"
    if move.border and move.border[0] != "constant" and (ours or border):
        return f"{move.border[0]} padding needs finished pixels"
    if move.border and border and border != move.border:
        return "the border differs"
    return "the values' scale differs" if moves and moves[0].value_scale != move.value_scale else None


def may_need_first_pass(moves: Sequence[Signature], nearest: bool) -> bool:
    """Whether the planner could give some sample two passes."""
    resizes, turns, warps = (sum(issubclass(move.kind, kind) for move in moves) for kind in (Stretch, Rot90, Warp))
    if resizes and turns:
        return True
    return not nearest and (warps > 0 or resizes > 1)
