"""Photographs of mixed sizes go from the loader to the kernels without padding, and users' hooks still see a canvas."""

import subprocess
import sys

import lightning
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

import lit_aug
import lit_aug.transforms as T
from lit_aug.core.ragged import Ragged
from lit_aug.engine import Apply

pytestmark = pytest.mark.slow

SIZES = [(30, 90), (80, 20), (33, 33), (150, 200), (9, 12), (40, 41)]
STEPS = [T.ColorJitter(0.3, 0.3), T.RandomRotation(10), T.RandomResizedCrop(16)]


def pictures():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(256, (3, *size), dtype=torch.uint8, generator=generator) for size in SIZES]


class Stream(IterableDataset):
    def __iter__(self):
        return iter([(each, 0) for each in pictures()])


@pytest.fixture
def root(tmp_path):
    for number, picture in enumerate(pictures()):
        (tmp_path / "photos" / "ab"[number // 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(
            tmp_path / "photos" / "ab"[number // 3] / f"{number}.png"
        )
    return tmp_path / "photos"


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("source", ["files", "cache", "dataset", "loader", "stream"])
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_only_the_photographs_own_bytes_cross_to_the_device(source, workers, device, root):
    options, samples = (
        {"batch_size": 6, "num_workers": workers, "pin_memory": device == "cuda"},
        [(each, 0) for each in pictures()],
    )
    if source in ("files", "cache"):
        data = lit_aug.ClassificationDataModule(
            root,
            val_fraction=0,
            train_transform=STEPS,
            load_size=None,
            cache="memory" if source == "cache" else None,
            **options,
        )
    else:
        given = {"dataset": samples, "loader": DataLoader(samples, **options), "stream": Stream()}[source]
        data = lit_aug.AugmentedDataModule(given, train_transform=STEPS, **options)
    envelope = next(data.raw_batches("train", 0))
    assert envelope.contents[0].pixels.is_pinned() == (device == "cuda")
    sent = data.transfer_batch_to_device(envelope, torch.device(device), 0)
    assert (sent.contents[0].device.type, sent.contents[0].pixels.nbytes) == (
        device,
        sum(each.nbytes for each in pictures()),
    )
    assert sorted(each.tolist() for each in envelope.contents[0].samples()) == sorted(
        each.tolist() for each in pictures()
    )
    assert data.finish(sent, 0)[0].device.type == device


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_flat_batch_gives_what_each_sample_gives_alone(backend):
    samples = [{"image": each, "mask": each[0].long(), "depth": each[:1] / 9} for each in pictures()]
    pipeline = T.Compose([T.Resize(25), *STEPS], roles={"depth": "paired"})
    together, alone = (
        list(
            lit_aug.AugmentedDataModule(
                val=samples, eval_transform=pipeline, batch_size=size, backend=backend, seed=0
            ).batches("val")
        )
        for size in (6, 1)
    )
    torch.testing.assert_close(
        together[0], {key: torch.cat([each[key] for each in alone]) for key in alone[0]}, atol=1e-3, rtol=0
    )


def test_gradients_pass_through_mixed_sizes():
    flat = torch.rand(3 * (5 * 6 + 40 * 3), dtype=torch.float64, requires_grad=True)
    pipeline = T.Compose([T.Normalize(0.5, 2), T.RandomRotation(9), T.Barrier(), T.Resize((3, 3))])
    assert torch.autograd.gradcheck(
        lambda each: pipeline(Ragged(each, [3], np.array([[5, 6], [40, 3]])), seed=0), flat, fast_mode=True
    )


def test_a_modules_own_hook_gets_the_padded_canvas():
    seen = []

    class Model(lightning.LightningModule):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            seen.append(batch[0])
            return batch

        def predict_step(self, batch):
            return batch[0]

    data = lit_aug.AugmentedDataModule(predict=[(each, 0) for each in pictures()], eval_transform=STEPS, seed=0)
    results = lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu").predict(Model(), data)
    assert seen[0].shape == (6, 3, 150, 200)
    assert torch.equal(seen[0][1], torch.nn.functional.pad(pictures()[1], (0, 180, 0, 70)))
    torch.testing.assert_close(results[0], next(data.batches("predict"))[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory as Linux reports it")
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_one_large_photograph_does_not_multiply_by_the_batch(backend):
    """Padded, the batch would be 2.3 GB as bytes."""
    code = f"""
import resource, torch, lit_aug, lit_aug.transforms as T
steps = [T.ColorJitter(0.3), T.RandomRotation(10), T.RandomResizedCrop(64)]
small = torch.zeros(3, 24, 32, dtype=torch.uint8)
for size in ((240, 320), (1500, 2000)):
    samples = [small] * 255 + [torch.zeros(3, *size, dtype=torch.uint8)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    next(lit_aug.AugmentedDataModule(samples, train_transform=steps, batch_size=256, backend={backend!r}).batches())
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000)
"""
    assert float(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout) < 400


def test_backend_is_for_the_pipelines_that_name_none_and_is_not_stored(root):
    own, plain = T.Compose(STEPS, backend="numba"), T.Compose(STEPS)
    data = lit_aug.AugmentedDataModule(
        pictures(), train_transform=own, eval_transform=plain, predict_transform=STEPS, backend="torch"
    )
    assert [data.pipeline(split).backend for split in ("train", "val", "predict")] == ["numba", "torch", "torch"]
    assert plain.backend == "auto"
    assert "torch'" not in str(data.state_dict())
    assert lit_aug.ClassificationDataModule(root, backend="torch").train_transform.backend == "torch"
    assert (
        lit_aug.DataModuleWrapper(
            lightning.LightningDataModule(), train_transform=STEPS, backend="torch"
        ).train_transform.backend
        == "torch"
    )
    with pytest.raises(lit_aug.InputError, match="did you mean 'triton'"):
        lit_aug.AugmentedDataModule(pictures(), backend="tritn")


def test_a_users_forward_gets_a_tensor_and_a_users_function_the_whole_batch():
    class Doubling(T.Compose):
        def forward(self, images, **options):
            return super().forward(images.float() * 2, **options)

    class Weigh(T.Transform):
        def describe(self, draw, frame):
            return Apply(torch.mul, (torch.arange(6.0).view(6, 1, 1, 1),), pointwise=True)

    def first(pipeline):
        return next(lit_aug.AugmentedDataModule(val=pictures(), eval_transform=pipeline).batches("val"))

    plain = first(T.CenterCrop(8))
    torch.testing.assert_close(first(Doubling([T.CenterCrop(8)])), plain * 510)
    torch.testing.assert_close(first([Weigh(), T.CenterCrop(8)]), plain * torch.arange(6).view(6, 1, 1, 1))
