"""Nothing of ours uses an op that raises, waits or is wrong on a GPU, forward or backward."""

import copy
import re
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import metrics, nn
from lit_aug.core.nested import tensors_in
from lit_aug.engine import transfer
from lit_aug.metrics._classification import ClassificationScores
from tests.functional.calls import CALLS
from tests.transforms.examples import EXAMPLES, MIXES, example_input, name_of

pytestmark = pytest.mark.slow

# From the docstring of `torch.use_deterministic_algorithms`, in torch 2.9 and 2.14.
RAISES = re.compile(
    r"(avg_pool3d|_?adaptive_avg_pool[23]d|max_pool3d_with_indices|adaptive_max_pool2d|fractional_max_pool[23]d"
    r"|_?upsample_(linear1d|bilinear2d|bicubic2d|trilinear3d)(_aa)?|reflection_pad[123]d|grid_sampler_[23]d|_ctc_loss"
    r")_backward|max_unpool[23]d|nll_loss2d_forward|put_?|histc|bincount|kthvalue|(nan)?median"
)
WAITS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal", "aten::masked_select"}


class Faults(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, first = func.overloadpacket.__name__, next(iter(tensors_in(args)), None)
        if first is not None and first.is_meta:
            if (
                RAISES.fullmatch(name)
                or (name.startswith("cumsum") and (first.is_floating_point() or first.is_complex()))
                or (name.startswith("scatter_reduce") and args[4] == "prod")
                or (name == "_embedding_bag_backward" and args[8] == 2)
            ):
                self.found.add(name)
            if name == "avg_pool2d" and not first.is_contiguous():
                self.found.add("avg_pool2d of input that is not contiguous")
            if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):  # a gradient on its way to a policy
                return torch.zeros(first.shape, dtype=kwargs.get("dtype", first.dtype))
        return func(*args, **(kwargs or {}))


def leaf(tensor, device):
    return tensor.detach().to(device).requires_grad_(tensor.is_floating_point() or tensor.is_complex())


def channels_last(images, device):
    return leaf(images.movedim(1, -1).contiguous().movedim(-1, 1), device)


def of_transform(transform, photos, device):
    images = channels_last(example_input(transform, photos / 255), device)
    return lambda: transform((images, torch.eye(2, device=device).repeat(2, 1)), seed=0)


def of_function(call, photos, device):
    arguments = [leaf(each, device) if torch.is_tensor(each) else each for each in call.arguments]
    return partial(getattr(F, call.name), channels_last(call.prepare(photos), device), *arguments)


def of_policy(interpolation, photos, device):
    policy = T.LearnablePolicy(T.OP_NAMES, interpolation=interpolation, fill=0.5)
    pipeline, images = T.Compose([T.RandomCrop(16, 2), policy]), (photos.repeat(32, 1, 1, 1) / 255).to(device)

    def run():
        with policy.traced():
            return pipeline(images, seed=0)

    return run


def _target(name, shape):
    return torch.rand(shape) if name == "image" else (8 * torch.rand(shape)).sort().values


def of_targets(dims, photos, device):
    steps = [T.RandomRotation(30, fill=0.5), T.RandomResizedCrop(6), T.ElasticTransform(), T.GaussianBlur(3)]
    shapes = {"image": (2, 1, *[8] * dims), "keypoints": (2, 3, dims), "boxes": (2, 3, 2 * dims)}
    batch = {name: leaf(_target(name, shape), device) for name, shape in shapes.items()}
    return partial(T.Compose(steps), batch | {"mask": torch.zeros(2, *[8] * dims, device=device).long()}, seed=0)


def of_module(entry, photos, device):
    module, shapes, dtype = entry
    module = copy.deepcopy(module).to(device)
    inputs = [channels_last(torch.rand(shape, dtype=dtype), device) for shape in shapes]
    return partial(getattr(module, "per_image", module), *inputs)


def of_scores(classes, photos, device):
    scores = ClassificationScores(classes).to(device)
    return partial(scores.update, torch.rand(4, classes, device=device), torch.arange(4, device=device))


def complex_layers():
    for dims in (1, 2, 3):
        layers = [nn.ComplexUNet(2, widths=(2, 2), spatial_dims=dims, norm="batch", activation="modrelu")]
        for name, arguments in [
            *(("Conv", (2, 2, 3, 1, 1, 1, 1, True, mode)) for mode in ("zeros", "reflect", "circular")),
            *(("ConvTranspose", (2, 2, 3)), ("InstanceNorm", (2,)), ("Dropout", ())),
            *(("MaxPool", (2,)), ("AvgPool", (4, 2, 1)), ("AdaptiveMaxPool", (4,)), ("AdaptiveAvgPool", (4,))),
        ]:
            layers.append(getattr(nn, f"Complex{name}{dims}d")(*arguments))
        modes = ["nearest", "area", *[["linear"], ["bilinear", "bicubic"], ["trilinear"]][dims - 1]]
        layers += [nn.ComplexUpsample(9, mode=mode) for mode in modes]
        yield from ((layer, [(2, 2, *[6] * dims)], torch.complex64) for layer in layers)
    others = nn.ComplexBatchNorm1d(2, whiten=True), nn.ComplexGroupNorm(1, 2), nn.ComplexLayerNorm(6), nn.Cardioid()
    yield from ((layer, [(2, 2, 6)], torch.complex64) for layer in (*others, nn.ComplexLinear(6, 2), nn.ComplexReLU()))


PICTURES, VOLUMES = [(2, 3, 33, 32)] * 2, [(2, 1, 11, 11, 11)] * 2
LOSS = nn.PerceptualLoss(torch.nn.Conv2d(3, 2, 3), size=8, chunk_size=16)
MODULES = [
    *((each, PICTURES[:1], torch.float32) for each in (nn.HintUNet((2, 2)), nn.SmallResNet(2, (2, 2)))),
    *(
        (each, shapes, torch.float32)
        for each in (LOSS, metrics.PSNR("target"), metrics.SSIM())
        for shapes in (PICTURES, VOLUMES)
    ),
    *((each, PICTURES, torch.float32) for each in (metrics.CIEDE2000(), metrics.Colorfulness())),
    *complex_layers(),
]
everything = pytest.mark.parametrize(
    "prepare",
    [
        *(pytest.param(partial(of_transform, each), id=name_of(each)) for each in EXAMPLES + MIXES),
        *(pytest.param(partial(of_function, call), id=call.name) for call in CALLS),
        *(pytest.param(partial(of_policy, mode), id=f"policy-{mode}") for mode in ("bilinear", "bicubic")),
        *(pytest.param(partial(of_targets, dims), id=f"targets-{dims}d") for dims in (2, 3)),
        *(pytest.param(partial(of_module, entry), id=name_of(entry[0])) for entry in MODULES),
        pytest.param(partial(of_scores, 6), id="scores"),
    ],
)


def loss_of(result):
    return sum(part.abs().sum() for part in tensors_in(result) if part.requires_grad)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@everything
def test_no_op_raises_in_deterministic_mode_or_pools_channels_last(prepare, photos, deterministic):
    run = prepare(photos, "meta")
    with Faults() as faults:
        if torch.is_tensor(loss := loss_of(run())):
            loss.backward()
    assert not faults.found


@pytest.mark.cuda
@everything
def test_cuda_runs_in_deterministic_mode(prepare, photos, deterministic, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if torch.is_tensor(loss := loss_of(prepare(photos, "cuda")())):
        loss.backward()


def reads_in_backward(loss):
    """The profiler sees them. Under a dispatch mode, and on meta, torch takes another path that reads nothing."""
    with torch.autograd.profiler.profile() as profile:
        loss.backward()
    reads = [callers(event) for event in profile.function_events if event.name in WAITS]
    return [each for each in reads if "aten::linalg_lu_solve" not in each]  # only its CPU kernel checks the pivots


def callers(event):
    return [event.name, *callers(event.cpu_parent)] if event else []


@everything
def test_no_backward_reads_a_value(prepare, photos):
    if torch.is_tensor(loss := loss_of(prepare(photos, "cpu")())):
        assert reads_in_backward(loss) == []


def test_the_checks_find_what_they_look_for(deterministic):
    assert reads_in_backward(torch.rand(2, 2, requires_grad=True).prod(1).sum())
    image = channels_last(torch.rand(2, 2, 4, 4), "meta")
    with Faults() as faults:
        torch.nn.functional.avg_pool2d(image, 2)
        torch.nn.functional.grid_sample(image, image.movedim(1, -1), align_corners=False).sum().backward()
    assert len(faults.found) == 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_func_and_tracing_get_the_drawn_numbers(device, photos):
    steps = [T.RandomResizedCrop(9), T.RandomRotation(9), T.ColorJitter(0.2, 0.2, hue=0.1), T.Normalize(0.5, 0.25)]
    run, images = partial(T.Compose(steps), seed=0), leaf(photos / 255, device)
    (expected,) = torch.autograd.grad(run(images).square().sum(), images)
    torch.testing.assert_close(torch.func.grad(lambda each: run(each).square().sum())(images.detach()), expected)
    with warnings.catch_warnings(action="ignore"):  # that sizes become constants
        traced = torch.jit.trace(lambda each: run(each), images.detach(), check_trace=False)
    other = 1 - images.detach()
    torch.testing.assert_close(traced(other), run(other), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", [None, torch.arange(2)], ids=["global", "keys"])
@pytest.mark.parametrize("step", [T.Standardize(), T.Grayscale(), T.Normalize(0.5, 0.25), T.AugMix()], ids=name_of)
def test_torch_func_needs_no_geometry_and_takes_any_seed(step, seed):
    def loss(images):
        torch.manual_seed(0)
        return step(images, seed=seed).pow(3).sum()

    images = torch.rand(2, 3, 9, 9, requires_grad=True)
    (expected,) = torch.autograd.grad(loss(images), images)
    torch.testing.assert_close(torch.func.grad(loss)(images.detach()), expected)


def test_nothing_is_pinned_where_a_tensor_may_have_no_memory(monkeypatch):
    """The branch for CUDA, whose copy alone is left out."""
    to = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, **options: to(self, "cpu"))

    def scaled(values):
        factor = transfer.upload(np.full(2, 3.0), torch.device("cuda"), torch.float32)
        return (values * factor + transfer.send([np.ones(2)], torch.device("cuda"), torch.float32)[0]).sum()

    assert torch.func.grad(scaled)(torch.ones(2)).tolist() == [3, 3]
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(scaled, torch.ones(2), check_trace=False)  # the check is a plain call, which pins
    assert traced(torch.zeros(2)) == 2
