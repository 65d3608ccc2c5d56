"""Writes a predictor as ONNX or as a `torch.export` program, and checks the file before it takes its place."""

import contextlib
import copy
import importlib
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lit_aug.core import checks
from lit_aug.core.errors import InputError, LitAugError, MissingDependencyError
from lit_aug.core.files import replacing
from lit_aug.core.images import to_working
from lit_aug.core.logits import Outputs, logits_of
from lit_aug.datasets.images.decode import AtLeast
from lit_aug.engine.export import LazyResize
from lit_aug.tasks import Classifier
from lit_aug.transforms._exporting import exported

_PIXEL_TOLERANCE, _PROBABILITY_TOLERANCE = 0.004, 0.005  # the first is a level, as a share of the values' range
_HALVINGS = 8  # of a picture that is 256 times as large as it need be
_SHAPES = ((2, 333, 471), (1, 517, 290), (3, 240, 240))  # the first is traced


class _EndToEnd(nn.Module):
    """From uint8 images to probabilities."""

    def __init__(self, predictor: Any, outputs: Outputs) -> None:
        super().__init__()
        model = predictor.model
        is_plain = type(model).forward is Classifier.forward  # then Lightning's attributes need not be traced
        self.network = copy.deepcopy(model.network if is_plain else model).float().cpu().eval()
        self._predictor = predictor
        self.as_logits: Callable[[Tensor, bool], Tensor] = outputs.logits

    def forward(self, image: Tensor) -> Tensor:
        picture = LazyResize(to_working(image))
        if (limit := self._predictor.load_size) is not None:
            picture = picture.resized(_loaded_size(picture.size, limit), "bilinear", True)
            picture = LazyResize(picture.finished())
        views = exported(self._predictor.transform, picture, image.dtype)
        return self._predictor.from_views(views, self.network, self.as_logits)


def _loaded_size(size: Sequence[Any], limit: int) -> list[Any]:
    """As `decode.loaded_size`, short of panoramas, and without a branch on a size."""
    short = torch.sym_max(torch.sym_min(*size), int(limit))
    if not isinstance(limit, AtLeast):
        return [(2 * side * limit + short) // (2 * short) for side in size]
    factor = 1 + sum(2**n * torch.sym_min(short // (2 ** (n + 1) * int(limit)), 1) for n in range(_HALVINGS))
    return [(side + factor - 1) // factor for side in size]


def _settled(outputs: Outputs) -> Callable[[Tensor, bool], Tensor]:
    """The step from the network's scores to logits, without state. The file cannot notice a contradiction later."""
    outputs.check()
    if outputs.verdicts() != {"probabilities"}:
        return Outputs("logits").logits
    if outputs.declared is None and not outputs.add_up_to_one:
        raise InputError(
            "the network's outputs lie in 0..1 for the pictures that export is checked on, as logits may too; say "
            "what they are with outputs='logits' or outputs='probabilities'"
        )
    return logits_of


def export(predictor: Any, declared: str | None, path: Path, image_size: Sequence[int] | None) -> Path:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise InputError(f"the output must be a .onnx or .pt2 file, got {'the folder ' * path.is_dir()}{path}")
    shapes = _SHAPES
    if image_size is not None:
        shapes = tuple((count, *checks.height_and_width("image_size", image_size)) for count, _, _ in _SHAPES)  # type: ignore[assignment]
    outputs = Outputs(declared)
    model, examples = _EndToEnd(predictor, outputs).eval(), [_pictures(predictor.channels, *shape) for shape in shapes]
    with torch.no_grad(), _quietly():
        for images in examples:
            _check_preprocessing(predictor.transform, images)
        with _explained("the network cannot take pictures of any size; give image_size, or a pipeline that resizes"):
            expected = [model(images) for images in examples]
        if isinstance(predictor.model, Classifier):  # it checks that its network gives logits
            predictor.probabilities(examples[0])
        model.as_logits = _settled(outputs)
        metadata = {"classes": json.dumps(predictor.names(expected[0].shape[1]), ensure_ascii=False)}
        metadata["task"] = "multilabel" if predictor.is_multilabel else "classification"
        if predictor.is_multilabel:
            metadata["thresholds"] = json.dumps(predictor.thresholds or [0.5] * expected[0].shape[1])
        free = dict.fromkeys((0, 2, 3) if image_size is None else (0,), torch.export.Dim.DYNAMIC)
        with replacing(path) as draft:
            draft.touch()  # fails now, and not after the slow part
            with _explained(f"{type(model.network).__name__} cannot be exported"):
                program = torch.export.export(model, (examples[0],), dynamic_shapes=(free,), strict=False)
                run = _WRITERS[path.suffix.lower()](program, draft, metadata)
                results = [run(images) for images in examples]
            for images, result, wanted in zip(examples, results, expected, strict=True):
                if result.shape != wanted.shape or not (result - wanted).abs().max() <= _PROBABILITY_TOLERANCE:
                    raise InputError(
                        f"{path} is not written: on images of shape {tuple(images.shape)} its results are not those of "
                        f"{type(model.network).__name__}, which may draw random numbers or branch on a size"
                    )
    return path


def _write_onnx(program: Any, path: Path, metadata: dict[str, str]) -> Callable[[Tensor], Tensor]:
    try:
        runtime, _ = map(importlib.import_module, ("onnxruntime", "onnxscript"))
    except ImportError as error:
        raise MissingDependencyError(f"ONNX needs {error.name}: install lit_aug's onnx extra") from error
    converted: Any = torch.onnx.export(program, input_names=["image"], output_names=["probabilities"], verbose=False)
    graph = converted.model.graph
    for place, name in ((0, "batch"), (2, "height"), (3, "width")):
        if not isinstance(graph.inputs[0].shape[place], int):
            graph.inputs[0].shape[place] = name
    graph.outputs[0].shape[0] = "batch"
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    converted.model.metadata_props.update(metadata)
    converted.save(path, external_data=False)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"image": images.numpy()})[0])


def _write_program(program: Any, path: Path, metadata: dict[str, str]) -> Callable[[Tensor], Tensor]:
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=metadata)
    with path.open("rb") as stored:
        return torch.export.load(stored).module()


_WRITERS = {".onnx": _write_onnx, ".pt2": _write_program}


def _check_preprocessing(pipeline: Any, images: Tensor) -> None:
    own = exported(pipeline, images, images.dtype)
    with _explained("the pipeline cannot take the pictures that export is checked on; give image_size"):
        theirs = pipeline(images, seed=0, roles={})
    for view, expected in zip(*(each if isinstance(each, tuple) else [each] for each in (own, theirs)), strict=True):
        limit = _PIXEL_TOLERANCE * max(1, float(expected.max() - expected.min()))
        if view.shape != expected.shape or not (view - expected).abs().max() <= limit:
            names = " + ".join(leaf.name for leaf in pipeline.leaves())
            raise InputError(
                f"{names} cannot be exported: step by step it gives other pixels. A step draws random numbers, or two "
                "resizes are fused; put T.Barrier() between those"
            )


def _pictures(channels: int, count: int, height: int, width: int) -> Tensor:
    """Coarse and fine noise, so that both a shift and another interpolation show."""
    generator = torch.Generator().manual_seed(height)
    coarse = torch.rand(count, channels, 12, 12, generator=generator, device="cpu")
    grain = torch.rand(count, channels, height, width, generator=generator, device="cpu")
    return (interpolate(coarse, (height, width), mode="bilinear") * 215 + grain * 40).byte()


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except (LitAugError, OSError, MemoryError):
        raise
    except Exception as error:  # the exporters have many kinds, and pages of text
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise InputError(
            f"{problem} ({type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]:.300})"
        ) from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporters' notes on their internals. The result is checked anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
