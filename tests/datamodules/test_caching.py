"""Samples that are kept in memory as a run reads them."""

import errno
import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import types
from collections import Counter
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, InputError
from lit_aug.datamodules.loaders import collating
from lit_aug.datasets import Photos, photos, resources
from lit_aug.datasets.cache import memory
from tests.datamodules.kit import Flow, Keeper, Numbered, quiet_trainer
from tests.datasets.folders import assert_same_batches, save_photo
from tests.processes import run_together

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads what Linux says of memory")

FORK = multiprocessing.get_context("fork")


def make_photos(count=12, size=(40, 30)):
    for number in range(count):
        save_photo(f"photos/{number % 2}/{number}.{'jpg' if number % 3 else 'png'}", size=size, seed=number)
    time.sleep(0.02)  # a file that was only just written is not kept
    return Path("photos").absolute()


def note_decodes(patch=setattr):
    """Each process appends the files that it opens."""
    open_photo, log = photos.open_photo, Path("decoded").absolute()

    def noting(path, *args, **options):
        with log.open("a") as file:
            print(path, file=file)
        return open_photo(path, *args, **options)

    log.touch()
    patch(photos, "open_photo", noting)
    return lambda: Counter(log.read_text().splitlines())


@pytest.fixture
def decoded(monkeypatch):
    return note_decodes(monkeypatch.setattr)


def module(kind=ClassificationDataModule, **options):
    return kind("photos", **{"image_size": 16, "batch_size": 4, "seed": 0, "num_workers": 0} | options)


def fit(data, **options):
    quiet_trainer(**{"max_epochs": 3} | options).fit(model := Keeper(), data)
    return [*model.batches["train"], *model.batches["val"]]


def bytes_held():
    """By the caches that this process has open."""
    gc.collect()
    files = [
        each for each in Path("/proc/self/fd").iterdir() if each.exists() and "lit_aug-cache" in str(each.readlink())
    ]
    return sum({each.stat().st_ino: each.stat().st_blocks * 512 for each in files}.values())


def in_child(job):
    (process := FORK.Process(target=job)).start()
    process.join(240)
    return process.exitcode


@pytest.mark.parametrize("kind", [ClassificationDataModule, lit_aug.ColorizationDataModule])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": False}])
def test_by_default_a_run_decodes_once_says_so_and_gives_the_memory_back(kind, options, decoded, caplog):
    make_photos()
    before, data = bytes_held(), module(kind, **options)
    with caplog.at_level(logging.INFO):
        found = fit(data)
    assert (len(decoded()), set(decoded().values())) == (12, {1})
    assert caplog.text.count("Keeping decoded images") == 1
    assert bytes_held() <= before
    assert_same_batches(found, fit(module(kind, cache=None)))
    assert set(decoded().values()) == {4}


def test_nothing_is_decoded_before_the_first_batch(decoded):
    make_photos()
    loader = module().loader("train")
    assert not decoded()
    next(iter(loader))
    assert len(decoded()) == 4


@pytest.mark.parametrize("run", ["predict", "validate", "fit"])
def test_one_pass_keeps_nothing(run, caplog):
    class Watching(Keeper):
        def keep(self, stage, batch):
            assert bytes_held() <= before
            return super().keep(stage, batch)

    make_photos()
    before = bytes_held()
    with caplog.at_level(logging.INFO):
        getattr(quiet_trainer(), run)(model := Watching(), module())
    assert model.batches
    assert "Keeping" not in caplog.text


@pytest.mark.parametrize("source", ["files", "image folder"])
def test_a_file_that_has_changed_is_read_again(source):
    def data(cache):
        if source == "files":
            return module(cache=cache, val_fraction=0, num_workers=1)
        return AugmentedDataModule(ImageFolder("photos"), train_transform=T.RandomCrop(9), seed=0, cache=cache)

    times = save_photo(path := make_photos() / "0/same.bmp", "red").stat()
    time.sleep(0.02)
    loader = data("memory").loader("train")
    list(loader)
    save_photo(path, "blue")  # of the same length
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_same_batches(loader, data(None).batches(epoch=1))
    path.unlink()
    with pytest.raises(lit_aug.DataError, match="same.bmp"):
        list(loader)


def test_as_many_as_fit_are_kept(decoded, monkeypatch):
    make_photos(40, (200, 200))
    monkeypatch.setattr(memory, "free_memory", lambda: 4 * 1_300_000)
    data = module(val_fraction=0, load_size=None)
    found = [batch for loader in [data.loader("train")] for _ in range(3) for batch in loader]
    assert Counter(decoded().values()) == {1: 10, 3: 30}
    assert 1_200_000 < os.fstat(data._factory.own_cache._memory._descriptor).st_blocks * 512 <= 1_300_000
    assert_same_batches(found, fit(module(val_fraction=0, load_size=None, cache=None)))


def test_the_memory_goes_back_when_the_run_needs_it(monkeypatch, caplog):
    make_photos()
    data = module(val_fraction=0, num_workers=1)
    found = list(loader := data.loader("train"))
    held = bytes_held()
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    monkeypatch.setattr("lit_aug.datamodules.loaders.caching._SECONDS_BETWEEN_LOOKS", 0)
    with caplog.at_level(logging.INFO):
        found += [*loader, *loader]
    assert caplog.text.count("Memory is running short") == 1
    assert bytes_held() < held - 12 * 3600
    assert_same_batches(found, fit(module(val_fraction=0, cache=None)))


@pytest.mark.parametrize("source", ["files", "dataset"])
def test_a_cache_that_ends_in_the_middle_of_a_batch_spoils_nothing(source, monkeypatch):
    def data(cache):
        if source == "files":
            return module(cache=cache)
        return AugmentedDataModule(Numbered(8), train_transform=T.RandomCrop(4), seed=0, num_workers=0, cache=cache)

    make_photos()
    list(loader := (cached := data("memory")).loader("train"))
    read = collating.Collator.read
    monkeypatch.setattr(collating.Collator, "read", lambda *given: cached._factory.own_cache.close() or read(*given))
    assert_same_batches(loader, data(None).batches(epoch=1))


@pytest.mark.parametrize(
    ("controller", "files"),
    [
        ("0::/job/step", {"job/memory.max": 900, "job/step/memory.max": "max", "job/memory.current": 700}),
        ("0::/", {"memory.max": "max", "memory.high": 900, "memory.current": 700}),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 700}),
    ],
)
def test_a_containers_limit_counts_without_the_files_that_it_has_cached(controller, files, monkeypatch):
    statistics = "anon 600\nactive_file 30\ninactive_file 70\ntotal_active_file 30\ntotal_inactive_file 70"
    files |= {Path(next(iter(files))).with_name("memory.stat"): statistics, "self/cgroup": f"5:cpu:/\n{controller}"}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    for name in ("_PROC", "_CGROUPS"):
        monkeypatch.setattr(resources, name, Path())
    assert resources.free_memory() == 300


@pytest.mark.slow
def test_a_set_ten_times_the_budget_trains_under_a_memory_cap():
    def capped():
        torch.set_num_threads(1)
        options = {"val_fraction": 0, "load_size": None, "batch_size": 2}
        expected, decoded = fit(module(cache=None, **options), max_epochs=2), note_decodes()
        gc.collect()  # other tests' caches are mapped too
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 300_000_000,) * 2)
        assert_same_batches(fit(module(**options), max_epochs=2), expected)
        assert 10 < Counter(decoded().values())[1] <= 25

    first = save_photo("first.jpg", size=(1000, 1000)).absolute()
    for number in range(250):  # 750 MB
        (link := Path(f"photos/{number % 2}/{number}.jpg")).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(first)
    assert in_child(capped) == 0


@pytest.mark.parametrize("limit", [0, 2**40])
def test_a_full_disk_only_turns_it_off(limit):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def limited():
        expected = fit(module(cache=None))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        os.pwritev = full
        assert_same_batches(fit(module()), expected)

    make_photos()
    assert in_child(limited) == 0


@pytest.mark.slow
def test_a_killed_run_leaves_nothing():
    class Killed(Keeper):
        def on_train_epoch_end(self):
            assert bytes_held() > 12 * 3600
            os.killpg(0, signal.SIGKILL)

    def killed():
        os.setsid()
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
        quiet_trainer(max_epochs=2).fit(Killed(), module(num_workers=2))

    make_photos()
    (scratch := Path("scratch").absolute()).mkdir()
    before = set(Path("/dev/shm").glob("*lit_aug*"))
    assert in_child(killed) == -signal.SIGKILL
    assert [each for each in scratch.rglob("*") if "torch" not in str(each)] == []
    assert set(Path("/dev/shm").glob("*lit_aug*")) == before


@pytest.mark.slow
def test_a_nodes_ranks_share_it(tmp_path):
    make_photos(24)
    (status,), output = run_together(tmp_path, ["tests.datamodules.cache_jobs"])
    assert status == 0, output[-6000:]
    counts = Counter(Path("decoded").read_text().splitlines())
    assert (len(counts), set(counts.values())) == (24, {2})  # once under a Trainer, and once in a plain loop


class Rich(Dataset):
    """Samples of many kinds of item, and a count of the reads of all processes."""

    def __init__(self):
        self.reads = FORK.Value("i", 0)

    def __len__(self):
        return 60

    def __getitem__(self, index):
        with self.reads.get_lock():
            self.reads.value += 1
        pixels = np.random.default_rng(index).integers(256, size=(20 + index % 5, 24, 3), dtype=np.uint8)
        image = [Image.fromarray(pixels), pixels, torch.from_numpy(pixels).permute(2, 0, 1)][index % 3]
        boxes = tv_tensors.BoundingBoxes([[1, 2, 9, 9]] * (1 + index % 2), format="XYWH", canvas_size=pixels.shape[:2])
        extra = {"boxes": boxes, "weights": torch.arange(1 + index % 2).bfloat16(), "name": str(index)}
        return {"image": image.convert("L") if index == 3 else image, "mask": pixels[..., 0], **extra}


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_any_dataset_is_read_about_once(workers, wrapped):
    def run(cache):
        dataset, options = Rich(), {"train_transform": T.RandomResizedCrop(8), "seed": 0, "cache": cache}
        data = AugmentedDataModule(dataset, batch_size=6, num_workers=workers, **options)
        if wrapped:
            inner = lightning.LightningDataModule.from_datasets(dataset, batch_size=6, num_workers=workers)
            data = lit_aug.DataModuleWrapper(inner, **options)
        batches = fit(data, max_epochs=5)
        return [each.pop("name") for each in batches], batches, dataset.reads.value

    (names, found, reads), (expected_names, expected, _) = run("memory"), run(None)
    assert names == expected_names
    assert_same_batches(found, expected)
    assert reads < 2 * 60


def test_code_that_changes_its_samples_does_not_change_the_cache():
    def collate(samples):
        return torch.stack([image.add_(1) for image in samples])

    class Fresh(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.zeros(3, 4, 4)

    loader = AugmentedDataModule(Fresh(), collate_fn=collate, num_workers=0, cache="memory").loader("train")
    assert torch.cat([*loader, *loader, *loader]).unique().tolist() == [1]


def test_a_loader_that_is_made_again_with_another_dataset_gets_its_samples():
    class Growing(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader([torch.full((1, 4, 4), float(self.trainer.current_epoch))] * 4, 4)

    batches = fit(lit_aug.DataModuleWrapper(Growing(), cache="memory"), reload_dataloaders_every_n_epochs=1)
    assert [each.unique().tolist() for each in batches] == [[0], [1], [2]]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("count", [1, 12])
def test_a_dataset_with_a_random_transform_is_refused_before_a_step(count, workers):
    dataset = Subset(ImageFolder(make_photos(), v2.RandomHorizontalFlip()), range(count))
    with pytest.raises(InputError, match=r"train sample \d+ changes from read to read"):
        next(AugmentedDataModule(dataset, batch_size=2, num_workers=workers, cache="memory").batches())


def test_a_dataset_that_changes_between_epochs_is_refused():
    loader = AugmentedDataModule(dataset := Numbered(8), num_workers=1, cache="memory").loader("train")
    list(loader)
    dataset.images = dataset.images // 2
    with pytest.raises(InputError, match="changes from read to read"):
        list(loader)


@pytest.mark.parametrize(
    ("source", "cache", "message"),
    [
        (Flow(4), "memory", "needs a map-style dataset"),
        (Numbered(4), "folder", "must be None or 'memory'"),
        ([(torch.zeros(3, 4, 4), lambda: 0)], "memory", "can be pickled"),
        (type("Staged", (Numbered,), {"set_epoch": print})(4), "memory", "has a set_epoch"),
    ],
)
def test_what_cannot_be_kept_is_refused(source, cache, message):
    with pytest.raises(InputError, match=message):
        list(AugmentedDataModule(source, cache=cache).batches())


def served(loader):
    return sorted(value for images, _ in loader for value in (255 * images[:, 0, 0, 0]).round().int().tolist())


class Flat(Dataset):
    def __init__(self, count=32):
        self.labels = [0] * count

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return torch.full((3, 4, 4), index, dtype=torch.uint8), self.labels[index]


@pytest.mark.parametrize("workers", [0, 1])
def test_new_indices_and_labels_are_served(workers):
    subset = Subset(flat := Flat(), list(range(30)))
    list(loader := AugmentedDataModule(subset, num_workers=workers, cache="memory").loader("train"))
    subset.indices[3] = 31
    assert served(loader) == [0, 1, 2, *range(4, 30), 31]
    flat.labels[5] = 1
    assert sum(int(labels.sum()) for _, labels in loader) == 1


@pytest.mark.parametrize(
    "kind", [ImageFolder, lambda root: Photos([f"{n}.png" for n in range(20)], [0] * 20, root="f/a")]
)
def test_files_are_followed_through_subsets_and_joined_sets(kind, monkeypatch):
    Path("f/a").mkdir(parents=True)
    for number in range(20):
        Image.new("RGB", (4, 4)).save(f"f/a/{number}.png")
    time.sleep(0.05)
    dataset = ConcatDataset([Flat(1), Subset(kind("f"), range(20))])
    list(loader := AugmentedDataModule(dataset, num_workers=0, cache="memory").loader("train"))
    Image.new("RGB", (4, 4), "white").save("f/a/3.png")
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *args, **options: opened.append(args) or real(*args, **options))
    assert served(loader) == [0] * 20 + [255]
    assert len(opened) < 5


def test_random_values_inside_an_object_are_noticed():
    class Random(Flat):
        def __getitem__(self, index):
            return types.SimpleNamespace(pixels=torch.rand(3, 4, 4))

    data = AugmentedDataModule(Random(), collate_fn=lambda rows: rows[0].pixels[None], num_workers=0, cache="memory")
    with pytest.raises(InputError, match="changes from read to read"):
        next(data.batches())


def test_no_item_that_reaches_the_user_is_a_view_of_the_cache():
    class Twice(Flat):
        def __getitem__(self, index):
            return dict.fromkeys(["image", "original"], torch.full((3, 4 + index % 2, 4), 200, dtype=torch.uint8))

    pipeline = T.Compose([T.RandomCrop(2)], roles={"original": "ignore"})
    batches = fit(AugmentedDataModule(Twice(), train_transform=pipeline, num_workers=0, cache="memory"))
    assert batches[-1]["original"][0].unique().tolist() == [200]


def test_a_loader_of_pil_images_is_collated_as_without_the_cache():
    samples = [{"image": Image.new("RGB", (4, 4)), "mask": Image.new("L", (4, 4)), "words": ["a"] * n} for n in (1, 2)]
    data = AugmentedDataModule(DataLoader(samples, 2), cache="memory")
    assert [next(data.batches())["words"] for _ in range(2)] == [[["a"], ["a", "a"]]] * 2
