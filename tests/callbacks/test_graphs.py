import dataclasses
import threading
import warnings
from typing import NamedTuple

import pytest
import tensorboardX
import timm
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from monai.data import MetaTensor
from monai.networks.nets import UNet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from torchvision import tv_tensors

from lit_aug import ClassificationDataModule, Classifier, GraphLogger, InputError, log_graph
from tests.callbacks.helpers import Plain, events, loader, small_images, small_network, trainer


def read(folder):
    """The graph by node name, checked to be whole: every output can be reached from an input."""
    nodes = events(folder).Graph().node
    graph = {node.name: node for node in nodes}
    assert len(graph) == len(nodes)
    assert {source for node in nodes for source in node.input} <= graph.keys()
    fed = set()
    for node in nodes:
        if node.op == "input" or fed.intersection(node.input):
            fed.add(node.name)
    outputs = {node.name for node in nodes if node.op == "output"}
    assert outputs
    assert outputs <= fed
    return graph


def logged(model, inputs, writer=SummaryWriter):
    with writer("graph") as opened:
        assert log_graph(opened, model, inputs)
    return read("graph")


def scopes(graph):
    return {name.rpartition("/")[0] for name in graph}


def shape(node):
    return [dim.size for dim in node.attr["_output_shapes"].list.shape[0].dim]


def fit(module, data, **options):
    logger = TensorBoardLogger("logs")
    trainer(GraphLogger(), logger=logger, **{"limit_val_batches": 0} | options).fit(module, data)
    return read(logger.log_dir)


def float_loader():
    images, labels = small_images()
    return loader(images / 255, labels)


class Calls(nn.Module):
    def __init__(self, function, dtype=torch.float32):
        super().__init__()
        self.conv, self.function = nn.Conv2d(3, 2, 3, dtype=dtype), function

    def forward(self, inputs):
        return self.function(self.conv, inputs)


def straight(conv, x):
    return conv(x)


def branching(conv, x):
    return conv(x).sin() if x.abs().sum() > 0 else x.cos()


class Picky(torch.Tensor):
    def clone(self):
        return super().clone()


class Named(NamedTuple):
    image: torch.Tensor
    note: str


@dataclasses.dataclass(frozen=True)
class Frozen:
    image: torch.Tensor
    note: str | None = None


X = torch.rand(2, 3, 8, 8)


@pytest.mark.parametrize("use", [straight, branching], ids=["export", "trace"])
@pytest.mark.parametrize(
    ("inputs", "pick", "pack"),
    [
        (X.as_subclass(Picky), lambda x: x.clone(memory_format=torch.preserve_format), lambda y: y),
        (tv_tensors.Image(X), lambda x: x, lambda y: {"logits": y, "none": None, "text": "a"}),
        ({"image": MetaTensor(X), "name": "a"}, lambda x: x["image"], lambda y: Named(y, "a")),
        (Named(X, "a"), lambda x: x.image, Frozen),
        (Frozen(X.as_subclass(Picky)), lambda x: x.image, lambda y: [y, (y + 1,)]),
    ],
)
def test_any_container_and_subclass(inputs, pick, pack, use, capfd):
    graph = logged(Calls(lambda conv, x: pack(use(conv, pick(x)))), inputs)
    [conv] = [node for name, node in graph.items() if name.startswith("Calls/Conv2d[conv]/conv")]
    assert (shape(conv), conv.attr["weights"].s) == ([2, 2, 6, 6], b"weight [2, 3, 3, 3], bias [2]")
    assert ("Calls/sin" in graph, "Calls/cos" in graph) == (use is branching, False)
    assert conv.op == ("convolution" if use is branching else "conv2d")  # export keeps operations whole
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("use", [straight, branching])
@pytest.mark.parametrize("writer", [SummaryWriter, tensorboardX.SummaryWriter])
def test_complex_convolutions_with_either_writer(use, writer):
    graph = logged(Calls(use, torch.complex64), X.to(torch.complex64), writer)
    assert "Calls/Conv2d[conv]" in scopes(graph)
    assert graph["output/0"].attr["element"].s == b"complex64"


@pytest.mark.parametrize("inputs", [(X, X + 1), [X, X + 1], {"x1": X, "x2": X + 1}])
def test_several_arguments(inputs):
    assert sum(node.op == "input" for node in logged(nn.CosineSimilarity(), inputs).values()) == 2


@pytest.mark.parametrize("use", [straight, branching])
def test_a_module_called_twice_a_block_without_gradient_and_a_written_slice(use):
    def function(conv, x):
        out = torch.zeros(2, 4, 6, 6)
        with torch.enable_grad():
            out[:, :2] = use(conv, x)
        return out + conv(x).sum()

    assert {"Calls/Conv2d[conv]", "Calls/Conv2d[conv@1]"} <= scopes(logged(Calls(function), X))


@pytest.mark.parametrize("use", [straight, branching])
def test_wrappers_come_off_and_nothing_is_compiled(use):
    def refuse(*_):
        raise AssertionError("compiled")

    model = Calls(use)
    model.conv = torch.compile(model.conv, backend=refuse)
    model.compile(backend=refuse)
    assert "Calls/Conv2d[conv]" in scopes(logged(nn.DataParallel(torch.compile(model, backend=refuse)), X))


def test_the_model_is_left_alone_even_if_it_keeps_state():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.count, self.seen, self.lock = small_network(), 0, [], threading.Lock()
            self.generator = torch.Generator()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.count += 1
            self.seen.append(x.mul_(2))
            self.total += torch.rand((), generator=self.generator)
            return self.net(x) if torch.rand(()) < 2 else x

    model, x = Stateful(), X.clone()
    model.net[1].eval()
    states = torch.get_rng_state(), model.generator.get_state()
    assert "Stateful/Sequential[net]/BatchNorm2d[4]" in scopes(logged(model, x))
    assert (model.count, model.seen, model.total, model.net[1].training, model.net[4].training) == (
        0,
        [],
        0,
        False,
        True,
    )
    assert all(map(torch.equal, (*states, X), (torch.get_rng_state(), model.generator.get_state(), x)))


def test_monai_unet_fed_meta_tensors():
    samples = [(MetaTensor(torch.rand(1, 8, 8, 8)), torch.randint(2, (8, 8, 8))) for _ in range(2)]
    batch = next(iter(data := DataLoader(samples, 2)))
    assert isinstance(batch[0], MetaTensor)
    graph = fit(Plain(UNet(3, 1, 2, (2, 4, 4), (2, 2), num_res_units=1)), data)
    assert any("Plain/UNet[net]/Sequential[model]/SkipConnection[1]/" in name and "Conv3d" in name for name in graph)
    assert shape(graph["output/net"]) == [2, 2, 8, 8, 8]


def test_timm_model():
    graph = logged(timm.create_model("test_resnet"), torch.rand(1, 3, 32, 32))
    assert "ResNet/Sequential[layer1]/BasicBlock[0]/Conv2d[conv1]/conv2d" in graph


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_our_classifier_from_its_first_real_batch(precision):
    datamodule = ClassificationDataModule(image_size=16, batch_size=3)
    graph = fit(Classifier(num_classes=datamodule.num_classes), datamodule, limit_train_batches=1, precision=precision)
    assert shape(graph["input/0"]) == [3, 3, 16, 16]
    assert any(name.startswith("Classifier/SmallResNet[network]/") and "Conv2d" in name for name in graph)


def test_children_are_chained_without_a_forward_and_the_loss_is_left_out():
    class Chain(Plain):
        def logits(self, x):
            return self.heads["a"](self.act(self.net(x)))

    module = Chain(small_network())
    module.act, module.heads = nn.ReLU(), nn.ModuleDict({"a": nn.Linear(3, 3)})
    graph = fit(module, float_loader())
    assert [name for name, node in graph.items() if node.op in ("input", "output")] == ["input/net.0", "output/heads.a"]
    assert graph["Chain/Linear[heads.a]/linear"].input == ["Chain/ReLU[act]/relu"]


@pytest.mark.parametrize(("example", "rows"), [(torch.rand(1, 3, 9, 9), 1), (torch.rand(5), 4)])
def test_the_example_comes_first_unless_it_does_not_fit(example, rows):
    module = Plain(small_network())
    module.example_input_array = example
    assert shape(fit(module, float_loader(), precision="64-true")["input/net.0"])[0] == rows


def test_a_compiled_lightning_module_and_only_one_graph():
    logger, module = TensorBoardLogger("logs"), torch.compile(Plain(small_network()), backend="eager")
    run = trainer(GraphLogger(), logger=logger, max_epochs=2)
    run.test(module, float_loader(), verbose=False)  # under inference mode
    run.fit(module, float_loader(), float_loader())
    assert "Plain/Sequential[net]/Conv2d[0]" in scopes(read(logger.log_dir))
    written = [event for event in EventAccumulator(logger.log_dir)._generator.Load() if event.graph_def]
    assert len(written) == 1


class TrainsOnly(nn.Sequential):
    def forward(self, x):
        if not self.training:
            raise RuntimeError("no evaluation\nmode")
        return super().forward(x)


@pytest.mark.parametrize(
    ("logger", "reason"),
    [
        (TensorBoardLogger, "RuntimeError: no evaluation mode"),
        (CSVLogger, "RuntimeError: no evaluation mode"),
        (None, "has no logger"),
    ],
)
def test_one_warning_and_training_goes_on(logger, reason):
    run = trainer(GraphLogger(), logger=bool(logger) and logger("logs"), max_epochs=2, limit_val_batches=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.fit(Plain(TrainsOnly(small_network())), float_loader())
    [message] = [str(each.message) for each in caught if "GraphLogger" in str(each.message)]
    assert reason in message
    assert run.global_step == 6


def test_log_graph_bad_input():
    with pytest.raises(InputError, match="or MLflow logger, got CSVLogger"):
        log_graph(CSVLogger("logs"), small_network(), X)
    with pytest.warns(UserWarning, match="to have 3 channels"):
        assert not log_graph(TensorBoardLogger("logs"), small_network(), X[:, :1])
    module = Plain(small_network())
    module.teacher = small_network()
    with pytest.warns(UserWarning, match=r"no forward.*\['net', 'teacher'\]"):
        assert not log_graph(TensorBoardLogger("logs"), module, X)
