"""Moves masks without their image."""

from collections.abc import Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.nested import Key
from lit_aug.core.roles import names_instances
from lit_aug.engine.backends import dispatch
from lit_aug.engine.describe import Description
from lit_aug.engine.plan import Plan
from lit_aug.engine.prepare import program_for
from lit_aug.engine.program import BatchForm, Chain, ItemForm
from lit_aug.engine.targets.enlarged import as_seen_by
from lit_aug.engine.targets.instances import Instances


def moved_masks(description: Description, key: Key, masks: Sequence[Tensor], rows: NDArray) -> Sequence[Tensor]:
    """The masks of the samples `rows`, with any leading axes, after the described moves."""
    description.finish(channels_last=False, takes_mixed_sizes=True)
    image = ItemForm(("a stand-in",), "image", torch.float32, 1, torch.float32)  # type: ignore[arg-type]
    mask = ItemForm(key, "mask", masks[0].dtype, 1, is_instances=names_instances(key))
    program = program_for(
        description, [BatchForm((image, mask), description.frame.spatial_dims, True)], "auto", masks[0]
    )
    instances = Instances(masks, description.frame.spatial_dims)
    entries, planes = [as_seen_by(entry, 1, rows[instances.rows]) for entry in description.entries], instances.planes
    for chain in program.instructions:
        if isinstance(chain, Chain) and chain.role == "mask":
            planes, _ = dispatch.run(chain, planes, Plan(program, entries, only=chain), True, False)
    return instances.split(planes, description.frame.sizes[rows])
