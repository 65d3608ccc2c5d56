"""The learner's gradients, against autograd in a plain loop."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import lit_aug.transforms as T
from lit_aug.callbacks.policy.agreement import agreement
from lit_aug.callbacks.policy.gradient import TracedBatch
from lit_aug.callbacks.policy.losses import SampleLosses
from tests.callbacks.learning import colours, network

IMAGES, LABELS = colours(24)
CLEAN, BATCH = (IMAGES[:12] / 255, LABELS[:12]), (IMAGES[12:] / 255, LABELS[12:])
SMOOTH_OPS = ["Rotate", "TranslateX", "Color", "-Brightness", "FlipLR"]


def scores_of(net, batch=BATCH, clean=CLEAN, optimizers=(), delta=0.02):
    losses = SampleLosses(None, None)
    return agreement(net, lambda data: losses(net(data[0]), data), clean, batch, optimizers, delta, 0)


def exact_scores(net, scale=lambda parameter, gradient: gradient):
    def gradient_of(loss):
        return torch.autograd.grad(loss, parameters, retain_graph=True)

    parameters = [each for each in net.parameters() if each.requires_grad]
    clean = gradient_of(cross_entropy(net(CLEAN[0]), CLEAN[1]))
    direction = torch.cat([scale(*pair).flatten() for pair in zip(parameters, clean, strict=True)])
    losses = cross_entropy(net(BATCH[0]), BATCH[1], reduction="none")
    own = torch.stack([torch.cat([each.flatten() for each in gradient_of(loss)]) for loss in losses])
    return own @ direction / direction.norm()


def assert_close(found, expected, share=0.01):
    assert (found - expected).abs().max() < share * expected.abs().max()


def test_scores_are_products_of_gradients_without_dropout():
    net = network(dropout=0.5)
    net[0].bias.requires_grad_(False)
    found = scores_of(net)
    assert net[3].training
    net[3].eval()
    assert_close(found, exact_scores(net))


def test_shared_layers_and_weights_are_scored_as_one_and_put_back():
    layer, tied = nn.Linear(3, 3), nn.Linear(3, 3)
    tied.weight = layer.weight
    net = nn.Sequential(network(), layer, nn.Tanh(), layer, nn.Tanh(), tied)
    before = list(map(id, net.parameters()))
    assert_close(scores_of(net), exact_scores(net))
    assert list(map(id, net.parameters())) == before


def test_scores_follow_adams_scaling():
    net = network()
    net[0].bias.requires_grad_(False)  # BatchNorm leaves it only rounding noise
    adam = torch.optim.Adam(net.parameters(), betas=(0.9, 0.5))
    cross_entropy(net(BATCH[0]), BATCH[1]).backward()
    adam.step()
    expected = exact_scores(net, lambda weight, g: g / (adam.state[weight]["exp_avg_sq"] + 0.01 * g**2).sqrt())
    assert_close(scores_of(net, optimizers=[adam]), expected)
    assert not torch.allclose(expected, exact_scores(net), rtol=0.05)


def test_noise_that_is_always_on_is_the_same_on_both_sides():
    class Noise(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    net = nn.Sequential(network(), Noise())
    assert_close(scores_of(net, delta=0.002), scores_of(net, delta=0.02))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast_do_not_round_the_step_away(dtype):
    half = network().to(dtype)
    expected = scores_of(copy.deepcopy(half).float())
    with torch.autocast("cpu", dtype):
        assert torch.equal(scores_of(half), expected)
    assert half[0].weight.dtype == dtype


def test_reduced_matmul_precision_is_off_while_scoring_and_comes_back():
    net, seen = network(), set()
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    net.register_forward_hook(lambda *_: seen.update(each.fp32_precision for each in settings))
    torch.set_float32_matmul_precision("high")
    try:
        scores_of(net)
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("high", True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"ieee"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_gives_the_same_scores(reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    net = network()
    split = Checkpointed(net[:1], net[1:])
    assert_close(scores_of(split), scores_of(net), 1e-3)
    assert all(each.grad is None for each in net.parameters())


def traced_scores(policy, net, device="cpu", with_gradient=True):
    batch = IMAGES[12:].to(device).to(net[0].weight.dtype) / 255, LABELS[12:].to(device)
    clean = CLEAN[0].to(batch[0]), CLEAN[1].to(device)
    traced = TracedBatch(lambda: policy(batch, seed=0), [policy], with_gradient)
    return traced, scores_of(net, traced.batch, clean)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_gradients_raise_the_mean_score_and_the_better_samples_ops(device):
    policy, net = T.LearnablePolicy(SMOOTH_OPS, p=0.8, exploration=0), network().double().to(device)
    traced, scores = traced_scores(policy, net, device)
    traced.ascend(traced.pack(scores).cpu())
    slopes = []
    for place in range(len(SMOOTH_OPS)):
        sides = []
        for step in (1e-4, -1e-4):
            other = copy.deepcopy(policy)
            other.magnitudes.data[place] += step
            sides.append(float(traced_scores(other, net, device)[1].mean()))
        slopes.append((sides[0] - sides[1]) / 2e-4)
    assert_close(-policy.magnitudes.grad, torch.tensor(slopes), 0.02)

    with policy.traced(False) as trace:
        policy(IMAGES[12:], seed=0)
    expected, advantages = torch.zeros(5), (scores - scores.mean()) / scores.std(correction=0)
    for slot in trace.slots:
        for op, advantage in zip(slot.tolist(), advantages.tolist(), strict=True):
            if op >= 0:
                expected += advantage * (torch.eye(5)[op] - 1 / 5) / 12
    assert_close(-policy.logits.grad, expected, 1e-4)


def test_the_device_is_read_in_one_transfer():
    """On meta any other read is an error."""

    class NoCopyToHost(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if any(getattr(each, "is_meta", False) for each in tree_leaves(args)):
                assert all(getattr(each, "is_meta", True) for each in tree_leaves(result)), function
            return result

    policy = T.LearnablePolicy([*SMOOTH_OPS, "Solarize", "Posterize", "Sharpness"], num_ops=3)
    with NoCopyToHost():
        traced, scores = traced_scores(policy, network().to("meta"), "meta")
        packed = traced.pack(scores)
    assert policy.magnitudes.grad is None
    assert len(packed) < 1000
    traced.ascend(torch.randn(packed.shape))
    assert torch.equal(policy.magnitudes.grad != 0, policy.has_magnitude)


def test_the_cut_at_the_device_keeps_the_gradient(monkeypatch):
    """The CPU plays the device here: a change of dtype counts as the upload."""
    policy, net = T.LearnablePolicy(SMOOTH_OPS), network()
    gradients = []
    for _ in range(2):
        traced, scores = traced_scores(policy, net)
        traced.ascend(traced.pack(scores))
        gradients.append(policy.magnitudes.grad)
        policy.zero_grad()
        monkeypatch.setattr("lit_aug.callbacks.policy.gradient._is_upload", lambda a, b: a.dtype != b.dtype)
    assert traced._uploads.sent
    assert_close(*gradients, 1e-5)
