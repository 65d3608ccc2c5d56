"""The colour hints of user-guided colorization, and the way back from a prediction to an image."""

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, to_working
from lit_aug.functional._arrays import tensor_like
from lit_aug.functional._call import require_flat, require_rgb
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE, lab_to_rgb


def colorized(inputs: Tensor, ab: Tensor) -> Tensor:
    """Join the lightness of a colorizer's input and its predicted colour into an RGB image.

    Args:
        inputs: `(B, C, H, W)` from `ColorHints` or `paint_hints`. Only the first channel, (L - 50) / 100, is read.
        ab: `(B, 2, H, W)`: a prediction or a target, as a / 110 and b / 110.

    Returns:
        `(B, 3, H, W)`, clamped to 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(2, 3, 16, 16)
        >>> inputs, target = T.ColorHints()(images)
        >>> torch.allclose(F.colorized(inputs, target), images, atol=1 / 255)
        True
    """
    inputs = check_images(inputs)
    if ab.shape != (len(inputs), 2, *inputs.shape[2:]):
        raise InputError(f"ab must have shape {(len(inputs), 2, *inputs.shape[2:])}, got {tuple(ab.shape)}")
    return lab_to_rgb(torch.cat([to_working(inputs[:, :1]) * L_SCALE + L_MIDDLE, to_working(ab) * AB_SCALE], dim=1))


def paint_hints(
    lab: Tensor,
    top: Tensor,
    left: Tensor,
    size: int | Tensor,
    ab: Tensor | None = None,
    *,
    mask: bool = True,
    max_size: int | None = None,
) -> Tensor:
    """Make a colorizer's input from a lightness and square colour hints.

    A later patch covers an earlier one, and what lies outside the image is cut off.

    Args:
        lab: `(B, 3, H, W)` in Lab units. With `ab`, L alone will do.
        top: `(B, N)` whole pixels: each square patch's first row.
        left: `(B, N)` whole pixels: each square patch's first column.
        size: The side in pixels, for all patches or `(B, N)`. A side of 0 paints nothing.
        ab: `(B, N, 2)` in Lab units. By default a patch has the mean colour under it.
        mask: Whether to add the mask channel.
        max_size: The largest side. Needed only if `size` is a tensor that is not on the host.

    Returns:
        `(B, 4, H, W)`: (L - 50) / 100, the hinted a / 110 and b / 110, and a 0/1 mask of the hints. Without `mask`, the
        first three.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> lightness, ab = torch.full((1, 1, 1, 2), 75.0), torch.tensor([[[55.0, -11]]])
        >>> inputs = F.paint_hints(lightness, top=torch.tensor([[0]]), left=torch.tensor([[1]]), size=1, ab=ab)
        >>> inputs[0, :, 0, 1]
        tensor([ 0.2500,  0.5000, -0.1000,  1.0000])
    """
    lab = to_working(check_images(lab))
    require_flat("paint_hints", lab.ndim - 2)
    if ab is None:
        require_rgb("paint_hints without ab", lab.shape[1])
    top, left, size = (torch.as_tensor(each) for each in (top, left, size))
    _check_patches(len(lab), top, left, size, ab)
    if max_size is None:
        if size.device.type != "cpu":
            raise InputError(f"max_size must be given when size is on {size.device}, which is never read from")
        max_size = int(size.numpy().max(initial=0))
    max_size = checks.integer("max_size", max_size, 0)
    top, left, size = (tensor_like(lab, each, torch.int64) for each in (top, left, size))
    places, inside = _patch_pixels(lab, top, left, size, max_size)
    if ab is None:
        under = lab[:, 1:].flatten(2).gather(2, places.flatten(1)[:, None].expand(-1, 2, -1))
        colours = (under.unflatten(2, places.shape[1:]) * inside[:, None]).sum(3) / inside.sum(2).clamp(min=1)[:, None]
    else:
        colours = tensor_like(lab, ab).mT
    # The highest number wins each pixel. Scattering the colours themselves would be a race on a GPU.
    numbers = torch.arange(1, top.shape[1] + 1, device=lab.device)[:, None] * inside
    winner = places.new_zeros(len(lab), lab.shape[2:].numel())
    winner = winner.scatter_reduce_(1, places.flatten(1), numbers.flatten(1), "amax")[:, None]
    palette = torch.cat([colours / AB_SCALE, torch.ones_like(colours[:, : int(mask)])], dim=1)
    hints = torch.nn.functional.pad(palette, (1, 0)).gather(2, winner.expand(-1, palette.shape[1], -1))
    return torch.cat([(lab[:, :1] - L_MIDDLE).div_(L_SCALE), hints.unflatten(2, lab.shape[2:])], dim=1)


def _check_patches(count: int, top: Tensor, left: Tensor, size: Tensor, ab: Tensor | None) -> None:
    for name, value in {"top": top, "left": left, "size": size.expand(top.shape) if not size.ndim else size}.items():
        if value.is_floating_point() or value.ndim != 2 or value.shape != (count, top.shape[-1]):
            raise InputError(
                f"{name} must be whole numbers of shape ({count}, hints), got {value.dtype} {tuple(value.shape)}"
            )
    if ab is not None and ab.shape != (*top.shape, 2):
        raise InputError(f"ab must have shape {(*top.shape, 2)}, got {tuple(ab.shape)}")


def _patch_pixels(image: Tensor, top: Tensor, left: Tensor, size: Tensor, max_size: int) -> tuple[Tensor, Tensor]:
    """`(B, N, max_size²)`: places in the flattened image, and which of them belong to the patch."""
    height, width = image.shape[2:]
    steps = torch.arange(max_size, device=image.device)
    rows, columns, used = top[..., None] + steps, left[..., None] + steps, steps < size[..., None]
    kept_rows, kept_columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    inside = (used & (rows == kept_rows))[..., None] & (used & (columns == kept_columns))[..., None, :]
    return (kept_rows[..., None] * width + kept_columns[..., None, :]).flatten(2), inside.flatten(2)
