"""An exported file gives the predictor's results on pictures of any size, without lit_aug."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lit_aug
import lit_aug.transforms as T
from lit_aug import DataError, InputError, Predictor, recipes
from lit_aug.nn import SmallResNet
from lit_aug.transforms._exporting import exported
from tests.cli import runs

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored/format_1"
FREE = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
PIPELINES = {
    "usual": recipes.evaluation(16),
    "bicubic": recipes.evaluation(16, 19, "bicubic"),
    "nearest": T.Compose([T.Resize((9, 14), "nearest"), T.RandomHorizontalFlip(1), T.RandomInvert(1)]),
    "aliased": T.Compose([T.Resize(15, "bicubic", 18, antialias=False), T.ToDtype(torch.float32), T.Standardize()]),
    "padded": T.Compose([T.Pad((1, 2), padding_mode="reflect"), T.Grayscale(), T.CenterCrop(50, fill=51)]),
    "bordered": recipes.from_timm({"input_size": 20, "crop_mode": "border", "crop_pct": 1}),
    "ten crops": T.Compose([T.Resize(20), T.Normalize(0.5, 0.2), T.TenCrop(12)]),
    "views": T.Compose([T.CenterCrop(9), T.MultiView([T.Identity(), T.Compose([torch.sqrt, T.RandomGamma((2, 2))])])]),
}
WITHOUT_US = """
import json, sys
sys.modules["lit_aug"] = None
if sys.argv[1].endswith("onnx"):
    sys.modules["torch"] = None
    import numpy, onnxruntime
    session = onnxruntime.InferenceSession(sys.argv[1])
    classes = session.get_modelmeta().custom_metadata_map["classes"]
    (result,) = session.run(["probabilities"], {"image": numpy.load("images.npy")})
else:
    import numpy, torch
    files = {"classes": ""}
    module = torch.export.load(sys.argv[1], extra_files=files).module()
    result = module(torch.from_numpy(numpy.load("images.npy")))
    classes = files["classes"]
print(json.dumps([json.loads(classes), result.tolist()]))
"""


def predictor_with(steps, network=None):
    return Predictor(network or SmallResNet(2, (4,)), T.Compose(steps), ["é", "b"])


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_inside_a_model_exports_with_free_sizes(name, photos):
    model = nn.Sequential(PIPELINES[name])
    program = torch.export.export(model, (photos,), dynamic_shapes=(FREE,), strict=False).module()
    for images in (photos[:3, :, :37, :23], photos[:1].repeat(1, 1, 2, 1), photos[:2, :, :11, :11]):
        torch.testing.assert_close(program(images.contiguous()), model(images), atol=2e-4, rtol=0)


def test_repeated_channels_leave_an_export_with_memory_of_their_own(photos):
    model = nn.Sequential(T.Compose([T.Grayscale(), T.RepeatChannels()]))
    program = torch.export.export(model, (photos,), dynamic_shapes=(FREE,), strict=False).module()
    torch.testing.assert_close(program(photos).mul_(2), 2 * model(photos))


def test_sizes_are_rounded_as_in_a_call(photos):
    rng = np.random.default_rng(0)
    for _ in range(60):
        (height, width), (side, crop) = rng.integers(5, 40, 2), rng.integers(3, 30, 2).tolist()
        first = [
            T.Resize(side),
            T.Resize(side, max_size=side + 2),
            T.Resize(None, max_size=side),
            T.ResizeToFit((side, 9)),
        ]
        pipeline, images = T.Compose([first[rng.integers(4)], T.CenterCrop(crop)]), photos[:1, :, :height, :width]
        torch.testing.assert_close(exported(pipeline, images, images.dtype), pipeline(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_a_file_runs_without_lit_aug(name, photos):
    pytest.importorskip("onnxscript") if name.endswith("onnx") else None
    runs.lit_aug("export", "--ckpt_path", STORED / "classifier.ckpt", "--output", name)
    predictor = lit_aug.load(STORED / "classifier.ckpt")
    np.save("images.npy", photos[:3])
    classes, result = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_US, name]))
    assert classes == predictor.classes
    torch.testing.assert_close(torch.tensor(result), predictor.probabilities(photos[:3]), atol=5e-3, rtol=0)


def test_a_users_own_model_exports_to_onnx(photos):
    pytest.importorskip("onnxscript")
    model = nn.Sequential(recipes.evaluation(16, 19, "bicubic"), nn.Conv2d(3, 2, 1)).eval()
    for shapes, images in (((FREE,), photos[:3, :, :31]), (None, photos.flip(0))):
        (result,) = torch.onnx.export(model, (photos,), dynamic_shapes=shapes, verbose=False)(images.contiguous())
        torch.testing.assert_close(result, model(images), atol=1e-4, rtol=0)


class Branching(nn.Linear):
    def forward(self, images):
        means = images.mean((2, 3))
        return super().forward(means if means.sum() > 0 else -means)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (T.RandomHorizontalFlip(), "RandomHorizontalFlip cannot be exported: it is random"),
        (T.RandomResizedCrop(8), "RandomResizedCrop cannot be exported"),
        (T.ColorJitter(0.3), "ColorJitter cannot be exported: it is random"),
        (T.CLAHE(p=1), "CLAHE cannot be exported"),
        (T.ResizeToFit(9), "ResizeToFit cannot be exported: it must be followed by a crop"),
        (
            T.Lambda(lambda images: images / images.max().item() ** float(images.min() > 0)),
            "<lambda> cannot be exported",
        ),
        (None, "Branching cannot be exported"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(step, message):
    Path("model.pt2").write_text("old")
    with pytest.raises(InputError, match=message):
        predictor_with([step or T.Identity()], None if step else Branching(3, 2)).export("model.pt2")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("model.pt2", "old")]


def test_a_result_that_differs_is_not_written():
    class Counting(nn.Linear):
        calls = iter(range(99))

        def forward(self, images):
            return super().forward(images.mean((2, 3))) + torch.tensor([0, 1.0]) * next(Counting.calls)

    with pytest.raises(InputError, match="its results are not those of Counting"):
        predictor_with([], Counting(3, 2)).export("model.pt2")
    assert not list(Path().iterdir())


def test_an_output_that_cannot_be_written(capsys):
    Path("folder.onnx").mkdir()
    Path("file").touch()
    for output, message in {"folder.onnx": "the folder", "model.txt": ".onnx or .pt2"}.items():
        assert message in runs.refusal(capsys, "export", "--ckpt_path", STORED / "classifier.ckpt", "--output", output)
    with pytest.raises(DataError, match="cannot be written"):
        predictor_with([]).export("file/model.pt2")
