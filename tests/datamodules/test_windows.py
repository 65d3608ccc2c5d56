"""Workers prepare a batch and send only what it reads. The oracle is the pipeline called on whole pictures."""

import multiprocessing
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torchvision import tv_tensors

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, recipes
from lit_aug.core.nested import leaves_in
from lit_aug.core.ragged import Ragged, values_of
from lit_aug.engine import Crop, Flip
from tests.callbacks.helpers import rows_of_pictures
from tests.datamodules.kit import Keeper, Numbered, Recorder, quiet_trainer
from tests.datasets.folders import assert_same_batches


class Whole(T.Compose):
    """A `forward` of its own gets whole pictures."""

    def forward(self, *batch, **options):
        return super().forward(*batch, **options)


class OwnFlip(T.Transform):
    def describe(self, draw, frame):
        return Flip(0, rows=draw.chance(0.5))


def samples(count=6, seed=0, mixed=True, dims=2):
    generator, rng = torch.Generator().manual_seed(seed), random.Random(seed)
    sizes = [[rng.randint(24, 90 if dims == 2 else 30) if mixed else 48 for _ in range(dims)] for _ in range(count)]
    return [
        {
            "image": torch.randint(256, (3, *size), dtype=torch.uint8, generator=generator),
            "mask": torch.randint(99, size, generator=generator),
            "keypoints": 20 * torch.rand(2, dims, generator=generator),
            "label": number,
        }
        for number, size in enumerate(sizes)
    ]


def random_move(rng):
    filtered = {"interpolation": rng.choice(["bilinear", "bilinear", "bicubic", "nearest"])}
    padded = {"padding_mode": rng.choice(["constant", "edge", "reflect", "symmetric"])}
    size = rng.randint(5, 50), rng.randint(5, 50)
    return rng.choice(
        [
            lambda: T.RandomResizedCrop(size, scale=(0.02, 1), antialias=rng.random() < 0.7, **filtered),
            lambda: T.RandomResizedCrop(size),
            lambda: T.RandomCrop(size, padding=rng.randint(0, 4), pad_if_needed=True, fill=70, mask_fill=7),
            lambda: T.RandomCrop(5, padding=3, **padded),
            lambda: T.CenterCrop(size, fill=30),
            lambda: T.Resize(size[0], antialias=rng.random() < 0.7, **filtered),
            lambda: T.Pad(3, **padded),
            lambda: T.RandomAffine(40, (0.3, 0.3), (0.3, 2), 10, fill=200, p=rng.choice([0.5, 1]), **filtered),
            lambda: T.RandomRotation(180),
            lambda: T.RandomHorizontalFlip(),
            lambda: T.RandomVerticalFlip(),
            lambda: T.RandomQuarterTurn(),
            lambda: T.RandomZoomOut(side_range=(1, 2)),
            lambda: T.RandomApply([T.CenterCrop(size)]),
            lambda: OwnFlip(),
        ]
    )()


def random_steps(seed):
    rng = random.Random(seed)

    def view():
        last = rng.choice([T.CenterCrop((12, 20)), T.RandomCrop(14, pad_if_needed=True), T.RandomResizedCrop(13)])
        values = rng.choice([[], [T.ColorJitter(0.4, 0.4)], [T.GaussianBlur(3)], [T.RandomErasing()]])
        return [*(random_move(rng) for _ in range(rng.randint(0, 2))), last, *values]

    return [T.MultiView([T.Compose(view()), T.Compose(view())])] if rng.random() < 0.2 else view()


def module(data, pipeline, **options):
    return AugmentedDataModule(
        data, train_transform=pipeline, **{"batch_size": 6, "seed": 0, "num_workers": 0} | options
    )


def bytes_sent(data):
    sent = data.transfer_batch_to_device(next(data.raw_batches("train", 0)), torch.device("meta"), 0)
    return sum(values_of(each).nbytes for _, each in leaves_in(sent.contents, torch.Tensor | Ragged) if each.ndim > 2)


def assert_like_whole_pictures(data, steps, device="cpu", **options):
    found, expected = (list(module(data, kind(steps), **options).batches(device=device)) for kind in (T.Compose, Whole))
    torch.testing.assert_close(found, expected, atol=1 / 255, rtol=0)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("seed", range(60))
def test_windows_give_the_whole_pictures_result(seed, backend):
    assert_like_whole_pictures(samples(seed=seed, mixed=seed % 3), random_steps(seed), backend=backend)


def test_most_of_the_random_pipelines_take_windows():
    cuts = [next(module(samples(seed=seed), random_steps(seed)).raw_batches("train", 0)).cut for seed in range(60)]
    assert sum(cut is not None for cut in cuts) > 40


@pytest.mark.parametrize("seed", range(8))
def test_windows_on_triton(seed, triton_device):
    assert_like_whole_pictures(samples(3, seed), random_steps(seed), triton_device, backend="triton")


@pytest.mark.parametrize("seed", range(12))
def test_the_cache_workers_and_ranks_change_no_bit(seed):
    def rows(data, **shard):
        loader, found = data.loader("train", **shard), {}
        for epoch in range(2):
            for batch in loader:
                for row, number in enumerate(batch["label"].tolist()):
                    found[epoch, number] = [each[row] for _, each in leaves_in(batch, torch.Tensor)]
        return found

    data, steps = samples(8, seed, mixed=seed % 2), random_steps(seed)
    expected = rows(module(data, steps))
    others = module(data, steps, cache="memory", num_workers=seed % 3, batch_size=3)
    found = rows(others, rank=0, world_size=2) | rows(others, rank=1, world_size=2)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint16, torch.int16, torch.complex64])
def test_volumes_and_other_dtypes(dtype):
    data = [each | {"image": each["image"][:2].to(dtype)} for each in samples(dims=3)]
    assert_like_whole_pictures(data, [T.RandomCrop(9), T.RandomVerticalFlip()], num_workers=1)


@pytest.mark.parametrize(
    "target",
    [
        lambda mask: {"mask": mask.repeat_interleave(2, 0).repeat_interleave(2, 1)},
        lambda mask: {"masks": torch.stack([mask > 9, mask > 50])[: mask[0, 0] % 3]},
        lambda mask: {"outline": tv_tensors.Mask(mask)},
        lambda mask: {"target": {"boxes": torch.tensor([[2.0, 3, 20, 22]]), "masks": mask[None] > 50}},
    ],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_every_form_of_mask_follows(target, mixed):
    data = [{"image": each["image"], **target(each["mask"])} for each in samples(mixed=mixed)]
    assert_like_whole_pictures(data, [T.RandomResizedCrop(10), OwnFlip()], num_workers=1)


@pytest.mark.parametrize("source", [list, lambda data: DataLoader(data, 6)])
@pytest.mark.parametrize("first", [T.RandomHorizontalFlip(), OwnFlip()])
def test_only_the_windows_of_images_and_masks_cross(source, first):
    data = [{"image": each["image"], "mask": each["mask"]} for each in samples(mixed=False)]
    assert bytes_sent(module(source(data), [first, T.RandomCrop(20)])) == 6 * 20 * 20 * (3 + 8)


@pytest.mark.parametrize(
    "pipeline",
    [recipes.imagenet(8), recipes.imagenet_v2(8, num_classes=6), recipes.deit(8, num_classes=6), recipes.simclr(8)],
)
def test_a_worker_prepares_the_recipes(pipeline):
    data = [(each["image"], each["label"]) for each in samples()]
    envelope = next(module(data, pipeline, num_workers=1).raw_batches("train", 0))
    assert np.array_equal(envelope.job.windows, envelope.cut.windows)
    assert_same_batches(*(module(data, pipeline, num_workers=count).batches() for count in (0, 1)))


@pytest.mark.parametrize("step", [T.Lambda(torch.neg, moves_pixels=False), T.LearnablePolicy(["Rotate"])])
def test_opaque_code_and_learned_values_get_whole_pictures(step):
    envelope = next(module(samples(), [T.RandomCrop(20), step]).raw_batches("train", 0))
    assert (envelope.job, envelope.cut) == (None, None)


STATE = {"corner": 0}


class Following(T.Transform):
    """Reads what no worker can see."""

    def describe(self, draw, frame):
        return Crop(STATE["corner"], 18)


class InWorkersOnly(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return get_worker_info().dataset.data[index]


def open_in_worker(_):
    get_worker_info().dataset.data = samples(16)


CHANGES = {
    "another pipeline": lambda data, step: setattr(data, "train_transform", T.RandomCrop(20 if step else 9)),
    "an argument": lambda data, step: setattr(data.train_transform.transforms[0], "size", 10 + step),
    "only values": lambda data, step: setattr(data.train_transform.transforms[1], "mean", step),
    "opaque code": lambda data, step: setattr(
        data, "train_transform", [T.CenterCrop(9), T.Lambda(abs, moves_pixels=False)]
    ),
    "other roles": lambda data, step: setattr(
        data, "train_transform", T.Compose([T.CenterCrop(9)], roles={"keypoints": "ignore"})
    ),
    "a global": lambda data, step: STATE.update(corner=step % 5),
}


@pytest.mark.parametrize("source", ["dataset", "loader"])
@pytest.mark.parametrize("steps", [[2], range(99)], ids=["once", "every step"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_holds_from_the_next_batch_on(change, steps, source):
    def run(kind, workers):
        STATE["corner"], found = 0, []
        given = samples(16)
        if source == "loader":
            in_workers = DataLoader(InWorkersOnly(), 2, num_workers=1, worker_init_fn=open_in_worker)
            given = in_workers if workers else DataLoader(given, 2)
        pipeline = kind([Following() if change == "a global" else T.RandomCrop(12), T.Normalize(0, 1)])
        data = module(given, pipeline, batch_size=2, num_workers=workers)
        for step, batch in enumerate(data.loader("train")):
            found.append(batch)
            if step in steps:
                CHANGES[change](data, step)
        return found

    assert_same_batches(run(T.Compose, 1), run(Whole, 0))


class Counting(T.Transform):
    calls = 0

    def describe(self, draw, frame):
        self.calls += 1
        return Crop(int(torch.randint(3, ())), 8) if self.calls == 1 else Flip(0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transform_with_a_state_is_called_once_for_a_batch(workers):
    def run(kind):
        torch.manual_seed(0)
        data = module([each["image"] for each in samples(mixed=False)], kind([step := Counting()]), **options)
        return list(data.loader("train")), step.calls, torch.rand(())

    options = {"batch_size": 2, "num_workers": workers}
    torch.testing.assert_close(run(T.Compose), run(Whole))


def test_what_a_subclass_changes_in_the_raw_batch_counts():
    class Relabelling(AugmentedDataModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            batch.raw[1].fill_(7)
            return super().on_after_batch_transfer(batch, dataloader_idx)

    quiet_trainer(max_epochs=1).fit(
        model := Recorder(), Relabelling(Numbered(4), train_transform=T.RandomCrop(2), num_workers=0)
    )
    assert model.numbers("train", 0) == [7] * 4


def test_a_pipeline_that_never_rests_is_not_read_twice_for_long():
    class Counted(list):
        reads = multiprocessing.Value("i", 0)

        def __getitem__(self, index):
            self.reads.value += get_worker_info() is not None
            return super().__getitem__(index)

    data = module(dataset := Counted(samples(40)), T.Compose([Following()]), batch_size=1, num_workers=1)
    for step, _ in enumerate(data.loader("train")):
        STATE["corner"] = 1 + step % 5
    STATE["corner"] = 0
    assert 40 < dataset.reads.value < 40 + 12


def test_kept_workers_follow_a_schedule_and_the_epoch():
    def run(kind, workers):
        schedule = lit_aug.Schedule({0: kind([T.RandomCrop(8)]), 2: kind([T.RandomCrop(20)])})
        quiet_trainer(max_epochs=3).fit(
            model := Keeper(), module(samples(), schedule, num_workers=workers, batch_size=2)
        )
        return model.batches["train"]

    assert_same_batches(run(T.Compose, 2), run(Whole, 0))


def test_previews_show_whole_pictures_and_read_nothing_twice():
    def picture(kind):
        data = module([(each["image"], 0) for each in samples()], kind([T.RandomCrop(8)]), num_workers=1)
        trainer = quiet_trainer(callbacks=lit_aug.BatchPreview(), default_root_dir=kind.__name__)
        trainer.fit(Keeper(), data)
        assert trainer.train_dataloader.requests.stale == 0
        lit_aug.write_preview(data, f"{kind.__name__}/alone.png")
        # The captions differ, since a `forward` of its own tells no draws.
        return [row.tobytes() for path in sorted(Path(kind.__name__).rglob("*.png")) for row in rows_of_pictures(path)]

    assert len(found := picture(T.Compose)) == 4
    assert found == picture(Whole)
