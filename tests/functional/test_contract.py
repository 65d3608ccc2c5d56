"""What every public function promises."""

import inspect

import pytest
import torch
from torchvision.transforms.v2 import functional as V

import lit_aug.functional as F
from experiments.device_ops import device_ops
from lit_aug import InputError
from tests.functional.calls import CALLS
from tests.transforms.test_against_torchvision import positional

every = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)


def with_tensors(arguments, change):
    return [change(each) if torch.is_tensor(each) else each for each in arguments]


def test_every_public_function_has_a_call():
    assert {name for name in F.__all__ if inspect.isfunction(getattr(F, name))} == {call.name for call in CALLS}


@pytest.mark.parametrize("name", sorted(set(F.__all__) & set(dir(V))))
def test_functions_have_torchvisions_arguments_in_order(name):
    assert positional(getattr(F, name)) == positional(getattr(V, name))


@every
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_each_sample_matches_the_oracle(call, layout, photos):
    images = call.prepare(photos).contiguous(memory_format=layout)
    before = images.clone()
    with torch.autocast("cpu", torch.bfloat16):
        result = getattr(F, call.name)(images, *call.arguments)
    assert torch.equal(images, before)
    torch.testing.assert_close(result, call.expected(images).to(images.dtype), atol=call.tolerance, rtol=0)


@every
def test_runs_on_meta_without_a_loop_over_samples(call, photos):
    def ops(copies):
        arguments = with_tensors(
            [call.prepare(photos), *call.arguments], lambda each: torch.cat([each] * copies).to("meta")
        )
        return device_ops(getattr(F, call.name), *arguments)

    assert ops(2) == ops(16)


@every
def test_empty_batches(call, photos):
    function, arguments = getattr(F, call.name), [call.prepare(photos), *call.arguments]
    assert function(*with_tensors(arguments, lambda each: each[:0])).shape == (0, *function(*arguments).shape[1:])


@every
def test_double_precision_is_kept_and_gradients_are_finite(call, photos):
    images = call.prepare(photos)
    images = images.to(torch.promote_types(images.dtype, torch.float64)).requires_grad_()
    arguments = with_tensors(call.arguments, lambda each: each.clone().requires_grad_(each.is_floating_point()))
    result = getattr(F, call.name)(images, *arguments)
    assert result.dtype == images.dtype
    result.abs().square().sum().backward()
    assert images.grad.any()
    assert all(each.grad.isfinite().all() for each in [images, *arguments] if getattr(each, "requires_grad", False))


def test_parameters_are_differentiable():
    image = torch.rand(2, 3, 6, 7, dtype=torch.float64) * 0.4 + 0.3

    def changed(image, angle, factor):
        moved = F.affine(image, angle, (factor, 0.3), factor, 3 * factor)
        return F.adjust_hue(F.adjust_contrast(moved + 0.2, factor / 2), factor / 50)

    inputs = image, torch.tensor([11.0, -23.0]).double(), torch.tensor([0.93, 1.11]).double()
    assert torch.autograd.gradcheck(changed, [each.requires_grad_() for each in inputs], fast_mode=True)


@pytest.mark.parametrize("function", [F.autocontrast, F.rgb_to_lab, F.lab_to_rgb, lambda x: F.adjust_sharpness(x, 1.3)])
def test_ops_that_work_in_place_keep_true_gradients(function):
    image = (torch.rand(2, 3, 6, 7, dtype=torch.float64) * 0.4 + 0.3).requires_grad_()
    assert torch.autograd.gradcheck(function, [image], fast_mode=True)


def test_erase_takes_a_colour_or_the_content_of_the_box(photos):
    heights, colour = torch.tensor([1, 4, 7, 12]), torch.tensor([10, 20, 30]).view(3, 1, 1)
    expected = [V.erase(image, 2, 3, int(height), 5, colour) for image, height in zip(photos, heights, strict=True)]
    assert torch.equal(F.erase(photos, 2, 3, heights, 5, colour), torch.stack(expected) / 255)
    content = torch.randint(256, (3, 4, 5))
    assert torch.equal(F.erase(photos, 2, 3, 4, 5, content), V.erase(photos, 2, 3, 4, 5, content) / 255)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("adjust_brightness", (-1,), "brightness_factor must be at least 0, got -1"),
        ("adjust_brightness", (torch.ones(3),), r"one per sample, shape \(4,\), got shape \(3,\)"),
        ("adjust_gamma", (1, -2), "gain must be at least 0"),
        ("adjust_hue", ([0, 0, 0.7, 0],), "hue_factor must be between -0.5 and 0.5, got 0.7"),
        ("affine", (0, (0, float("inf")), 1, 0), "translate must be finite"),
        ("affine", (0, (0, 0), 0, 0), "scale must be above 0"),
        ("crop", (1.5, 0, 4, 4), "top must be a whole number"),
        ("denormalize", (0, float("nan")), "std must be finite"),
        ("erase", (0, 0, -2, 2, 0), "h must be at least 0"),
        ("erase", (0, 0, 2, 2, torch.ones(2, 1, 1)), "v must broadcast"),
        ("gaussian_blur", (3, (1, -1)), "sigma must be at least 0"),
        ("normalize_magnitude", (99,), "quantile must be between 0 and 1"),
        ("resized_crop", (0, 0.5, 4, 4, 8), "left must be a whole number"),
        ("rotate", (float("nan"),), "angle must be finite"),
        ("rotate", ("10",), "angle must be a number"),
    ],
)
def test_bad_arguments(name, arguments, message, photos):
    with pytest.raises(InputError, match=message):
        getattr(F, name)(photos, *arguments)


@pytest.mark.parametrize(("name", "arguments"), [("crop", (0, 0, 2, 2)), ("center_crop", (2,)), ("pad", (1,))])
def test_a_function_for_pictures_names_itself_when_given_volumes(name, arguments):
    with pytest.raises(InputError, match=f"^{name} needs 2-D images"):
        getattr(F, name)(torch.zeros(1, 1, 6, 6, 6), *arguments)
