import multiprocessing
import os
import pickle
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import ImageFile
from torch.utils.data import DataLoader

from lit_aug import AugmentedDataModule, ClassificationDataModule, ColorizationDataModule, DataError, InputError
from lit_aug.datasets import Photos, photos
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.images import decode
from lit_aug.datasets.listing.files import image_files
from lit_aug.transforms import Resize
from tests.datasets.folders import assert_same_batches, class_folders, save_photo, truncate

pytestmark = pytest.mark.slow

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def root():
    return class_folders("photos", count=5).absolute()


@pytest.fixture
def decoded(monkeypatch):
    """The files that this process decodes."""
    names = []

    def noting(read):
        return lambda path, *arguments, **options: names.append(path) or read(path, *arguments, **options)

    for name in ("read_image", "read_picture", "open_photo"):
        monkeypatch.setattr(photos, name, noting(getattr(photos, name)))
    return names


def files(root, load_size=None):
    return Photos(image_files(root), root=root, load_size=load_size)


def assert_reads_right(root, cache="cache", load_size=None):
    plain = files(root, load_size)
    assert_same_batches(CachedPhotos(plain, cache), plain)


def forked(*jobs):
    processes = [FORK.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("module", [ClassificationDataModule, ColorizationDataModule])
@pytest.mark.parametrize(("cache", "workers"), [(None, 2), ("memory", 0), ("cache", 2)])
def test_batches_are_those_of_single_samples_without_a_cache(root, module, cache, workers):
    options = {"image_size": 12, "batch_size": 5, "seed": 0}
    before = sorted(root.rglob("*"))
    for split in ("train", "val"):
        expected = module(root, **options)
        plain = AugmentedDataModule(**{split: list(expected.source(split))}, batch_size=5, seed=0)
        plain.train_transform, plain.eval_transform = expected.train_transform, expected.eval_transform
        assert_same_batches(
            module(root, cache=cache, num_workers=workers, **options).batches(split), plain.batches(split)
        )
    assert sorted(root.rglob("*")) == before


def test_workers_send_pixels_where_the_system_has_no_memory_files(root, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert_same_batches(*(ClassificationDataModule(root, seed=0, num_workers=n).batches() for n in (0, 1)))


def test_a_spawned_worker_opens_the_store_by_itself(root):
    cached = CachedPhotos(files(root), "cache")
    loader = DataLoader(cached, 4, num_workers=1, multiprocessing_context="spawn")
    sources = loader, DataLoader(files(root), 4)
    assert_same_batches(*(AugmentedDataModule(each, train_transform=Resize((8, 8))).batches() for each in sources))


def test_the_store_of_an_earlier_decoder_is_replaced(root, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(decode, "REVISION", decode.REVISION - 1)
        earlier.setattr(decode, "to_rgb", lambda image, **_: image.point(lambda level: 255 - level))
        CachedPhotos(files(root), "cache").store.release()
    assert_reads_right(root)
    assert len(list(Path("cache").glob("*.litaug"))) == 1


def test_a_second_run_decodes_nothing(root, decoded, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    list(ColorizationDataModule(root, cache="cache", num_workers=0).batches())
    assert "Caching train: 100%" in capsys.readouterr().err
    decoded.clear()
    list(ColorizationDataModule(root, cache="cache", num_workers=0).batches())
    assert decoded == []


def test_only_changed_files_are_decoded_again_and_the_old_store_goes(root, decoded):
    save_photo(changed := root / "red/9.bmp", "red")
    assert_reads_right(root)
    times = changed.stat()
    save_photo(changed, "blue")  # of the same length
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    (root / "blue/0.png").unlink()
    added = save_photo(root / "blue/new.png")
    decoded.clear()
    CachedPhotos(files(root), "cache")
    assert sorted(decoded) == [added, changed]
    assert len(list(Path("cache").glob("*.litaug"))) == 1
    assert_reads_right(root)
    assert_reads_right(root, load_size=9)


def test_a_running_job_keeps_its_store(root):
    running = CachedPhotos(files(root), "cache")
    first = running[0]
    save_photo(root / "blue/0.png", "red")
    assert_reads_right(root)
    assert running.store.path.exists()
    assert torch.equal(pickle.loads(pickle.dumps(running))[0], first)
    assert len(pickle.dumps(running)) < 2000


@pytest.mark.parametrize("kept", [slice(0), slice(-1), slice(1000), slice(8, None)])
def test_a_cut_store_is_rebuilt(root, kept):
    path = CachedPhotos(files(root), "cache").store.path
    path.write_bytes(path.read_bytes()[kept])
    assert_reads_right(root)


def test_a_killed_build_leaves_nothing_that_is_read(root):
    cache = "cache"

    def killed():
        read = photos.read_image
        photos.read_image = lambda path, **size: os.kill(os.getpid(), 9) if "red" in path.parts else read(path, **size)
        CachedPhotos(files(root), cache)

    assert forked(killed) == [-signal.SIGKILL]
    assert_reads_right(root, cache)
    assert not list(CachedPhotos(files(root), cache).store.path.parent.glob("*.draft"))


def test_a_disk_that_fills_up_gives_an_error_and_no_store(root):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(DataError, match="the cache cannot be written to cache: File too large"):
            CachedPhotos(files(root), "cache")

    assert forked(limited) == [0]
    assert {path.suffix for path in Path("cache").iterdir()} <= {".lock"}
    assert_reads_right(root)


def test_free_space_is_checked_before_decoding(root, decoded, monkeypatch):
    usage = shutil.disk_usage(root)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=30_000))  # 32,670 bytes of pixels
    with pytest.raises(DataError, match="free space"):
        CachedPhotos(files(root), "cache")
    assert decoded == []


def test_jobs_at_once_share_one_build(root, decoded):
    together, builds = FORK.Barrier(3), FORK.Value("i", 0)

    def job():
        together.wait(60)
        cached = CachedPhotos(files(root), "cache")
        with builds.get_lock():
            builds.value += bool(decoded)
        together.wait(60)
        assert_same_batches(cached, files(root))

    assert forked(job, job, job) == [0, 0, 0]
    assert builds.value == 1


def test_the_data_folder_is_never_written_to(root):
    save_photo("linked/a.png")
    (root / "linked").symlink_to("../linked")
    Path("shortcut").symlink_to(root)
    for cache in (root, root / ".cache", "shortcut/cache", "linked/cache"):
        with pytest.raises(InputError, match="cache must be outside the data folder"):
            CachedPhotos(files(root), cache)


def test_a_damaged_file_is_named_also_by_a_store_that_skipped_it(root):
    truncate(root / "blue/1.png")
    with pytest.raises(DataError, match="blue/1.png cannot be read"):
        CachedPhotos(files(root), "cache")
    assert list(CachedPhotos(files(root), "cache", skip_damaged=True)._damaged(range(15))) == [1]
    with pytest.raises(DataError, match="blue/1.png cannot be read"):
        CachedPhotos(files(root), "cache")._open([0, 1])


def test_a_cut_file_is_an_error_even_if_pillow_was_told_to_fill_it_up(monkeypatch):
    truncate(save_photo("cut/a.png"))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(DataError, match=r"a\.png cannot be read"):
        CachedPhotos(Photos(["a.png"], root="cut"), "store")
    assert ImageFile.LOAD_TRUNCATED_IMAGES
