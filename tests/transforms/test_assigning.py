"""Assigning an argument takes effect or raises. The oracle is a transform that was constructed with the value."""

import abc
import contextlib
import copy
import dataclasses
import inspect
import pickle

import pytest
import torch
from torch import nn

import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.core.config import from_config, init_parameters, to_config
from lit_aug.engine import Rescale
from tests.transforms.examples import EXAMPLES, MIXES, example_input, name_of, rebuilt_copies

FLIP, INVERT = T.RandomHorizontalFlip(1), T.RandomInvert(1)
# Every argument meets all of these. Its constructor says which are valid.
VALUES = [
    *(None, True, False, 0, 1, 2, 3, 9, 28, -1, 0.05, 0.3, float("nan"), "nonsense", "nearest", "edge", "uniform"),
    *("torch", "svhn", "Rotate", "float16", [1, 3], [0.2, 0.7], [0.2, 0.7, 0.1], [-1, -2], ["Color", "Rotate"]),
    *("hsv", "hw", "center", "rand-m5", [-0.1, 0.1]),
    *({0: "image"}, {"image": 9, "mask": 2}, nn.Identity(), [FLIP], [INVERT, FLIP, nn.Tanh()]),
]
FIXED = {(T.LearnablePolicy, "ops"), (T.LearnablePolicy, "initial_magnitude"), (T.PerItem, "pipelines")}
every = pytest.mark.parametrize("example", EXAMPLES + MIXES, ids=name_of)


def outcome(transform, photos):
    images = example_input(transform, photos)
    batch = (images, torch.arange(4) % 2) if isinstance(transform, T.MixUp | T.CutMix) else images
    try:
        return T.Compose([transform], backend="torch")(batch, seed=5)
    except InputError as error:  # the argument does not suit these pictures
        return {str(error): 0}


def assert_alike(first, second, photos):
    assert repr(first) == repr(second)
    assert to_config(first) == to_config(second)
    torch.testing.assert_close(outcome(first, photos), outcome(second, photos), atol=0, rtol=0)


@every
def test_assigned_equals_constructed(example, photos):
    kind, photos = type(example), photos[:, :, :34, :34]
    arguments = {each.name: getattr(example, each.name) for each in init_parameters(kind)}
    for name in arguments:
        accepted = 0
        for value in VALUES:
            transform = kind(**arguments)
            try:
                expected = None if (kind, name) in FIXED else kind(**arguments | {name: value})
            except InputError:
                expected = None
            if expected is None:
                with pytest.raises(InputError):
                    setattr(transform, name, value)
                assert repr(transform) == repr(example)
                continue
            accepted += 1
            outcome(transform, photos)  # fills whatever is cached
            setattr(transform, name, value)
            assert_alike(transform, expected, photos)
        assert accepted or (kind, name) in FIXED or name in ("labels_getter", "max_size"), name


@pytest.mark.parametrize(
    "example", [each for each in EXAMPLES if "p" not in inspect.signature(type(each)).parameters], ids=name_of
)
def test_a_chance_that_is_no_argument_takes_effect_or_raises(example, photos):
    transform, images = copy.deepcopy(example), example_input(example, photos)
    with pytest.raises(InputError):
        transform.p = 2
    with contextlib.suppress(InputError):
        transform.p = 0
        assert torch.equal(T.Compose([transform], backend="torch")(images), T.Identity()(images))


def test_what_was_left_open_follows(photos):
    views, policy = T.MultiView(FLIP), T.WeightedPolicy(["Rotate"], magnitudes=0.3)
    views.transforms, policy.ops = [FLIP, INVERT, FLIP], ["Color", "ShearX"]
    assert_alike(views, T.MultiView([FLIP, INVERT, FLIP]), photos)
    assert_alike(policy, T.WeightedPolicy(["Color", "ShearX"], magnitudes=0.3), photos)


def test_assignments_add_up(photos):
    pad = T.Pad(1, fill={"mask": 255})
    pad.padding, pad.fill = 3, 9
    assert_alike(pad, T.Pad(3, 9, mask_fill=255), photos)
    pad.mask_fill = 4
    assert_alike(pad, T.Pad(3, 9, mask_fill=4), photos)


def test_a_list_that_was_given_is_not_kept():
    crop = T.RandomCrop(size := [8, 8])
    size[0] = 0
    crop.p = 0.5
    assert crop.size == (8, 8)


def test_a_child_and_a_function_take_each_others_place(photos):
    wrapper = T.Lambda(nn.Tanh())
    for function in (torch.sin, nn.Sigmoid(), torch.cos):
        wrapper.lambd = function
        torch.testing.assert_close(wrapper(photos), function(photos / 255))
    assert not list(wrapper.children())


@pytest.mark.parametrize(
    "change",
    [
        lambda members: members.__setitem__(0, torch.sqrt),
        lambda members: members.__setitem__(slice(1), [INVERT, torch.sqrt]),
        lambda members: members.__delitem__(-1),
        lambda members: members.__iadd__([torch.sqrt]),
        lambda members: (members.append(torch.sqrt), members.append(INVERT)),
        lambda members: members.insert(1, T.Compose([FLIP], channels_last=True)),
        lambda members: members.pop(0),
    ],
)
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_members_change_like_a_list(change, copied, photos):
    pipeline, members = copied(original := T.Compose([FLIP, INVERT])), [FLIP, INVERT]
    pipeline(photos)
    change(pipeline.transforms)
    change(members)
    assert_alike(pipeline, T.Compose(members), photos)
    assert list(original) == [FLIP, INVERT]


def test_a_refused_member_changes_nothing():
    choice, pipeline = T.RandomChoice([FLIP, INVERT], [1, 2]), T.Compose([FLIP, INVERT], spacing=(1, 2))
    for container, member, words in [
        (choice, FLIP, "p must be 3 weights"),
        (pipeline, 3, "must be a transform"),
        (pipeline, T.Compose([], spacing=(2, 1)), "the same throughout"),
        (pipeline, T.RandomApply([pipeline]), "cannot hold itself"),
    ]:
        with pytest.raises(InputError, match=words):
            container.transforms.append(member)
        assert list(container) == [FLIP, INVERT]


def test_outer_pipelines_follow_the_options_of_inner_ones(photos):
    inner = T.Compose([FLIP], roles={"a": "image"}, backend="torch")
    outer = T.Compose([T.RandomApply([inner], 1)], roles={"c": "ignore"})
    inner.roles, inner.backend, inner.channels_last = {"b": "image"}, "auto", True
    result = outer({"b": photos, "c": 0})["b"]
    torch.testing.assert_close(result, photos.flip(-1) / 255)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert outer.backend == "auto"
    outer.transforms = [FLIP]
    assert (outer.roles, outer.channels_last) == ({"c": "ignore"}, False)


def test_a_disagreement_raises_until_it_is_mended(photos):
    inner = T.Compose([FLIP], spacing=(1, 2))
    outer = T.Compose([inner], spacing=(1, 2))
    inner.spacing = 2, 1
    with pytest.raises(InputError, match="spacing must be the same"):
        outer(photos)
    outer.spacing = 2, 1
    torch.testing.assert_close(outer(photos), photos.flip(-1) / 255)


def test_a_pickle_may_name_the_module_of_the_first_release():
    assert pickle.loads(b"clit_aug.transforms._plumbing\nToDtype\n.") is T.ToDtype


def test_a_shallow_copy_takes_its_own_options():
    other = copy.copy(pipeline := T.Compose([FLIP]))
    other.backend = "torch"
    pipeline.fuse = False
    assert (pipeline.backend, other.backend, other.fuse) == ("auto", "torch", True)


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (T.Compose([FLIP]), "p"),
        (T.MultiView(FLIP), "p"),
        (T.ToDtype(torch.float16), "p"),
        (T.NamedOp("Rotate"), "ops"),
        (T.AutoAugment(), "ops"),
    ],
)
def test_what_cannot_take_effect_raises(transform, name):
    with pytest.raises(InputError, match=f"{name_of(transform)}.{name} cannot be assigned"):
        setattr(transform, name, 0)


def test_a_policy_keeps_what_it_has_learnt_and_its_hooks(photos):
    policy, calls = T.LearnablePolicy(["Rotate", "Color"]).eval(), []
    policy.register_forward_hook(lambda *_: calls.append(1))
    logits, magnitudes = policy.parameters()
    logits.data += torch.tensor([3.0, 0])
    with policy.traced() as trace:
        policy.num_ops, policy.exploration = 3, 0
        policy(photos)
    assert (policy.logits is logits, policy.magnitudes is magnitudes, policy.training) == (True, True, False)
    torch.testing.assert_close(policy.probabilities, torch.tensor([3.0, 0]).softmax(0))
    assert (len(trace.slots), calls) == (3, [1])
    policy.load_state_dict(policy.state_dict(), assign=True)


class Jitter(T.ColorJitter, abc.ABC):
    def __init__(self, strength: float = 0.5, **options):
        super().__init__(strength, **options)
        self.strength, self.contrast = strength, (0.5, 0.5)
        self.hue = "for a moment"
        self.hue = None


class Scale(T.Transform):
    def __init__(self, factor: float, p: float = 1.0):
        super().__init__(p)
        self.factor, self.calls = factor, 0

    def describe(self, draw, frame):
        self.calls += 1
        return Rescale(self.factor)


def test_a_subclass_of_ours_keeps_what_it_has_set(photos):
    jitter = Jitter()
    jitter.brightness, jitter.strength = 0.2, "its own"
    expected = T.ColorJitter(0.2, (0.5, 0.5))
    assert (jitter.brightness, jitter.contrast, jitter.strength) == (expected.brightness, expected.contrast, "its own")
    with pytest.raises(InputError, match="p must be"):
        jitter.p = 2
    assert list(inspect.signature(Jitter).parameters) == ["strength", "options"]


def test_a_users_constructor_is_not_run_again(photos):
    scale = Scale(2)
    scale(photos)
    scale.factor, scale.p = 3, 1
    torch.testing.assert_close(scale(photos), photos / 255 * 3)
    assert scale.calls == 2
    assert all(each.factor == 3 for each in rebuilt_copies(Scale(3)))


def test_other_kinds_of_subclass():
    class Sometimes(T.Compose):
        def __init__(self, p):
            super().__init__([FLIP])
            self.p = p
            self.transforms.append(torch.sqrt)

    class Sized:
        def __init__(self):
            super().__init__(8)
            self.size = "its own"

    @dataclasses.dataclass(eq=False)
    class Fields(T.Transform):
        p: float = 0.5

        def __post_init__(self):
            super().__init__(self.p)

    for each in (Sometimes(0.5), type("Crop", (Sized, T.RandomCrop), {})(), Fields(0.1)):
        each.p = 0.25
        assert each.p == 0.25
    assert isinstance(Sometimes(1).transforms[1], T.Lambda)


def test_a_config_holds_the_assigned_values(photos):
    pipeline = T.Compose([T.Compose([crop := T.RandomCrop(8)], spacing=(1, 2))])
    crop.size = [12, 16]
    assert from_config(to_config(pipeline))(photos).shape[2:] == (12, 16)
