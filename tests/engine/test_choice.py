"""Which back end runs what, what `explain` says of it, and the first trial of Triton's kernels against torch."""

import warnings

import pytest
import torch

import lit_aug.transforms as T
from lit_aug.cli.subcommands.doctor.recipes import RECIPES
from lit_aug.engine import Warp, schedule
from lit_aug.engine.backends import choice, trial
from lit_aug.functional import matrices


def kernels(pipeline, *example, **options):
    return [
        line.split(" ", 2)[2]
        for line in map(str.strip, pipeline.explain(*example, **options).splitlines())
        if line.startswith("kernel")
    ]


def test_explain_names_each_kernels_back_end_and_why_it_is_torch(photos):
    pytest.importorskip("triton")
    pipeline = T.Compose([T.Resize(9), T.RandomGamma(), T.JPEG(50), T.RandomPerspective(), T.Standardize()])
    assert kernels(pipeline, device="cuda") == [
        "on triton: resample, gamma",
        "on torch (JPEG is a torch function): JPEG",
        "on triton: resample",
        "on triton: standardize",
    ]
    assert kernels(pipeline, photos)[0] == "on numba: resample, gamma"
    assert "numba has no kernel for a colour matrix on 2" in kernels(T.RandomBrightnessContrast(), photos[:, :2])[0]
    resize = T.Resize(9)
    assert kernels(resize, (photos / 255).requires_grad_()) == ["on torch (the image needs a gradient): resample"]
    assert kernels(resize, photos.double()) == ["on torch (numba has no kernels for torch.float64): resample"]
    assert kernels(resize, device="mps") == ["on torch (no kernels run on mps): resample"]
    assert kernels(T.Compose([resize], backend="torch")) == ["on torch: resample"]
    assert kernels(resize, {"image": photos, "mask": photos})[1] == "on numba, for the mask at 'mask': resample"


def test_one_program_serves_every_seed_length_size_and_drawn_fill(photos):
    class Shift(T.Transform):
        def describe(self, draw, frame):
            return Warp(matrices.translation(draw.uniform(-3, 3, (2,))), fill=int(draw.integers(1, 255)[0]))

    pipeline = T.Compose([Shift(), *RECIPES["imagenet-v2"].transforms(9)])
    schedule._scheduled.cache_clear()
    for seed in range(1, 5):
        pipeline(
            (photos[:seed, :, seed:], torch.arange(seed)),
            seed=seed,
            sizes=[(20 + row, 30) for row in range(seed)] if seed > 1 else None,
        )
    assert schedule._scheduled.cache_info().misses == 1


@pytest.fixture
def auto_takes_triton(triton_device, monkeypatch):
    monkeypatch.setitem(choice.TUNED, triton_device, "triton")
    monkeypatch.setattr(choice, "_given_up", {})
    monkeypatch.setattr(trial, "_tried", {})
    monkeypatch.setattr(trial, "_failed", {})
    return choice.load("triton")


def call(name, photos, device, seed, backend="auto"):
    batch = RECIPES[name].batch(photos[:3, :, ::3, ::4].to(device))
    return T.Compose(RECIPES[name].transforms(10), backend=backend)(batch, seed=seed)


@pytest.mark.parametrize("name", ["imagenet-v2", "masks", "crop-hints"])
def test_only_the_first_call_is_tried_against_torch(name, auto_takes_triton, triton_device, photos):
    from tests.engine.interpreter import TorchOps

    with warnings.catch_warnings(action="error", category=UserWarning):
        for seed in range(2):
            with TorchOps() as ops:
                result = call(name, photos, triton_device, seed)
            assert any(each.startswith("_local_scalar") for each, _ in ops.calls) == (seed == 0)
            torch.testing.assert_close(result, call(name, photos, triton_device, seed, "triton"), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["imagenet-v2", "masks", "crop-hints"])
@pytest.mark.parametrize(
    ("fault", "said"), [("build", "cannot be built.*no C compiler"), ("pixels", "disagree with torch")]
)
def test_kernels_that_fail_or_disagree_give_one_warning_and_torchs_result(
    name, fault, said, auto_takes_triton, triton_device, photos, monkeypatch
):
    run = auto_takes_triton.run

    def faulty(*arguments):
        if fault == "build":
            raise RuntimeError("no C compiler")
        return run(*arguments).flip(-1)

    monkeypatch.setattr(auto_takes_triton, "run", faulty)
    with pytest.warns(UserWarning, match=f"triton kernels {said}.*using torch") as caught:
        results = [call(name, photos, triton_device, seed) for seed in range(2)]
    # Triton 3.5's interpreter, which stands in for the GPU, has deprecation warnings of its own.
    assert sum(not each.filename.endswith("triton/runtime/interpreter.py") for each in caught) == 1
    torch.testing.assert_close(results, [call(name, photos, triton_device, seed, "torch") for seed in range(2)])
    pipeline, example = T.Compose(RECIPES[name].transforms(10)), RECIPES[name].batch(photos.to(triton_device))
    assert "on torch (lit_aug's triton kernels" in pipeline.explain(example)
    assert ("on triton" in T.Resize(9).explain(device=triton_device)) == (fault == "pixels")


def test_the_trial_takes_wide_masks_and_values_that_are_not_finite(auto_takes_triton, triton_device):
    images = torch.rand(4, 3, 8, 8, device=triton_device)
    images[0, 0, 3, 3] = torch.nan
    steps = [
        T.RandomHorizontalFlip(),
        T.RandomAutocontrast(1),
        T.GaussianBlur(5, (0.1, 0.2)),
        T.RandomApply([T.CutMix()]),
    ]
    with warnings.catch_warnings(action="error", category=UserWarning):
        result = T.Compose(steps)({"image": images, "mask": (images[:, 1] * 999).to(torch.uint16)}, seed=0)
    assert result["mask"].dtype == torch.uint16
