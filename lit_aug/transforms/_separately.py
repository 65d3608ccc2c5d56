"""Containers that draw separately for each item of a batch, or for each channel of a picture."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.engine.frame import changed
from lit_aug.engine.steps.base import Barrier, Nested
from lit_aug.engine.steps.batches import Mix
from lit_aug.engine.steps.values import PixelStep
from lit_aug.transforms._base import Transform
from lit_aug.transforms._compose import Compose, Container
from lit_aug.transforms._context import Context


class PerItem(Container):
    """Give each of several pictures in a batch, such as a robot's cameras, a pipeline and draws of its own.

    The items may differ in size, channels and dtype, and may be clips. Transforms around it apply to each of them, with
    one draw for all. Other items of the batch stay as they are.

    Args:
        pipelines: By the item's key or place. A target goes with the item whose pipeline names it in its `roles`. An
            item may also be a dict that holds a picture with its targets.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> cameras = T.PerItem({"wrist": T.RandomCrop(8), "front": T.RandomResizedCrop(16)})
        >>> batch = cameras({"wrist": torch.rand(2, 1, 9, 9), "front": torch.rand(2, 3, 30, 40)})
        >>> batch["wrist"].shape, batch["front"].shape
        (torch.Size([2, 1, 8, 8]), torch.Size([2, 3, 16, 16]))
    """

    has_branches = True
    roles = spacing = flip_pairs = None  # those of its members are about their own items
    _fixed = (
        ("p", "it applies to every sample; put a RandomApply inside it"),
        *((name, "make a new PerItem") for name in ("pipelines", "transforms")),
    )

    def __init__(self, pipelines: dict[Any, nn.Module | list[nn.Module]]) -> None:
        if not isinstance(pipelines, Mapping) or not pipelines:
            raise InputError(f"pipelines must be a dict like {{'wrist': pipeline}}, got {pipelines!r}")
        super().__init__([Compose(each) if isinstance(each, Sequence) else each for each in pipelines.values()])
        self._keys = tuple(pipelines)
        if any(member.item_roles for member in self):
            raise InputError("a PerItem cannot hold another; name a nested item with dots, as 'cameras.wrist'")

    @property
    def pipelines(self) -> dict[Any, Transform]:
        """By key."""
        return dict(zip(self._keys, self, strict=True))

    @property
    def item_roles(self) -> dict[Any, Any]:  # type: ignore[override]
        return {key: member.roles or {} for key, member in self.pipelines.items()}

    def for_item(self, item: Key | None) -> Transform:
        return self.pipelines[item] if item in self._keys else Compose([])

    def extend(self, context: Context) -> None:
        item = self._keys[0] if context.item is None else context.item  # a dry run has no batch
        draw = context.peek_draw_for(self).fork(str(item))
        context.seen[type(self).__name__] += 1
        if item in self._keys:
            self.pipelines[item].extend(changed(context, draw=draw, seen=Counter()))

    def __repr__(self) -> str:
        members = (f"{key!r}: {member!r}," for key, member in self.pipelines.items())
        return f"{self.name}({{\n" + "".join(f"    {line}\n" for each in members for line in each.splitlines()) + "})"


class PerChannel(Container):
    """Run transforms on each channel by itself, with its own draws, chances and statistics, as for an MRI's sequences.

    Args:
        transforms: Each gets pictures of one channel. They may change values, but not move pixels.
        p: The probability of applying it, for each sample. A member's own `p` is for each channel.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.PerChannel([T.RandomInvert(p=0.5)])(torch.zeros(2, 4, 1, 1), seed=0).flatten(1)
        tensor([[0., 1., 1., 1.],
                [1., 0., 1., 0.]])
    """

    def __init__(self, transforms: Sequence[nn.Module | Callable], p: float = 1.0) -> None:
        super().__init__(transforms, p)

    def extend(self, context: Context) -> None:
        context = context.within(self.chosen(context.draw_for(self)))
        description, before = context.description, context.description.frame
        inner = context.nested(by_channel=True)
        for transform in self:
            transform.extend(inner)
            frame, kinds = inner.description.frame, [each.kind for each in inner.description.signatures]
            keeps_form = (frame.channels, frame.is_complex) == (1, before.is_complex) and not inner.description.ended_by
            if (
                not keeps_form
                or not all(issubclass(kind, PixelStep | Nested | Barrier) for kind in kinds)
                or Mix in kinds
            ):
                raise InputError(
                    f"{self.name} takes only changes of a channel's own values, and {transform.name} is none"
                )
        context.end_nested(inner, self.name)
        if self.p < 1:
            description.frame = description.frame.with_values_of(before, description.frame, name=self.name)

    def unrolled(self) -> list[Transform]:
        return [self]
