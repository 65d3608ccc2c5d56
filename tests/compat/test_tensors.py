from types import SimpleNamespace

import torch
from torch.autograd import forward_ad

from lit_aug.compat import tensors


def test_every_kind_of_derivative_is_noticed():
    values = torch.ones(2)
    seen = [tensors.needs_derivative(values), tensors.needs_derivative(torch.ones(2, requires_grad=True))]
    torch.func.vmap(lambda x: seen.append(tensors.needs_derivative(x)) or x)(values)
    with forward_ad.dual_level():
        seen.append(tensors.needs_derivative(forward_ad.make_dual(values, values)))
    assert seen == [False, True, True, True]


def test_extremes_have_derivatives():
    values = torch.rand(3, 4, dtype=torch.float64, requires_grad=True)
    for each in (values, values.detach()):
        torch.testing.assert_close(tensors.extremes(each, 1), (each.min(1).values, each.max(1).values))
    assert torch.autograd.gradcheck(lambda each: tensors.extremes(each, 1), values, check_forward_ad=True)


def test_grid_sample_is_avoided_only_for_a_deterministic_backward_off_the_cpu(monkeypatch):
    plain, learnt = (torch.ones(1, device="meta", requires_grad=wanted) for wanted in (False, True))
    assert tensors.can_grid_sample(learnt, learnt)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert not tensors.can_grid_sample(learnt, plain)
    assert not tensors.can_grid_sample(plain, learnt)
    assert tensors.can_grid_sample(plain, plain)
    assert tensors.can_grid_sample(*[torch.ones(1, requires_grad=True)] * 2)
    with torch.no_grad():
        assert tensors.can_grid_sample(learnt, learnt)


def test_grid_sample_is_avoided_on_mps_before_it_had_border_padding():
    image = SimpleNamespace(device=torch.device("mps"), is_cpu=False, requires_grad=False)
    version = tuple(map(int, torch.__version__.split(".")[:2]))
    assert tensors.can_grid_sample(image, image) == (version >= (2, 13))


def test_pooling_keeps_channels_last_only_on_the_cpu():
    image = torch.ones(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert tensors.for_average_pooling(image) is image
    assert tensors.for_average_pooling(image.to("meta")).is_contiguous()
