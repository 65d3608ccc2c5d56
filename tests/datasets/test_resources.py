"""Running out of memory or of file descriptors, under real limits."""

import contextlib
import errno
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, UnidentifiedImageError

from lit_aug import DataError
from lit_aug.datasets import Photos, read_image
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.cache.store import Store
from lit_aug.datasets.images.formats import kind_of, webp_pixels
from lit_aug.datasets.resources import is_out_of_resources
from tests.datasets.folders import save_photo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's limits")

UNDER_LIMITS = """
import mmap, pathlib, resource, sys
from lit_aug.datasets.images.decode import read_picture

usual = resource.getrlimit(resource.RLIMIT_AS)
for path in sys.argv[1:]:
    read_picture("small/" + path)  # loads its codec
    for megabytes in (4, 30, 70):  # with a little more, Pillow 11.1 crashes on the WebP
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, usual[1]))
        try:
            read_picture(path)
        except MemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, usual)
"""


@contextlib.contextmanager
def no_descriptors():
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def test_no_decoder_calls_a_file_damaged_when_memory_runs_out():
    formats = {
        "jpg": {"progressive": True},
        "png": {},
        "webp": {"method": 0},
        "tif": {"compression": "tiff_lzw", "strip_size": 2**30},
    }
    Path("small").mkdir()
    for folder, side in (("small", 8), (".", 3600)):
        for suffix, options in formats.items():
            Image.new("RGB", (side, side)).save(f"{folder}/a.{suffix}", **options)
        tifffile.imwrite(f"{folder}/b.tif", np.zeros((side, side)), compression="zlib")
    names = [*(f"a.{suffix}" for suffix in formats), "b.tif"]
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}  # or glibc keeps one picture's memory for the next
    result = subprocess.run([sys.executable, "-c", UNDER_LIMITS, *names], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.splitlines()) == {f"out of memory while reading {name}" for name in names}


def test_a_lack_of_descriptors_is_no_damage():
    photos = Photos([save_photo("photos/a.png")])
    store = CachedPhotos(photos, "cache").store
    calls = [
        lambda: read_image("photos/a.png"),
        lambda: photos._damaged([0]),
        lambda: CachedPhotos(photos, "cache", skip_damaged=True),
        lambda: Store(store.path),
        lambda: kind_of("photos/unnamed"),
    ]
    os.link("photos/a.png", "photos/unnamed")
    for call in calls:
        with pytest.raises(OSError, match="Too many open files") as caught, no_descriptors():
            call()
        assert not isinstance(caught.value, DataError)


def test_a_cache_records_no_damage_when_memory_runs_out(monkeypatch):
    photos = Photos([save_photo("photos/a.png")])
    with monkeypatch.context() as patch:
        patch.setattr(Image.core, "new", lambda *_: bytearray(2**60))
        with pytest.raises(MemoryError, match="a.png"):
            CachedPhotos(photos, "cache", skip_damaged=True)
    assert not list(Path("cache").glob("*.litaug"))


def test_the_predicate_looks_at_causes_and_not_at_names():
    with pytest.raises(RuntimeError) as from_torch:
        torch.empty(2**60, dtype=torch.uint8)
    wrapped = DataError("a.jpg cannot be read")
    wrapped.__cause__ = MemoryError()
    lacks = [MemoryError(), OSError(errno.ENOMEM, "no"), OSError(errno.ENFILE, "no"), OSError("decoder error -9")]
    assert all(map(is_out_of_resources, [*lacks, from_torch.value, wrapped]))
    others = [OSError(errno.EIO, "no"), OSError("decoder error -2"), DataError("a: Out of memory")]
    assert not any(map(is_out_of_resources, [*others, UnidentifiedImageError("cannot identify 'out of memory.jpg'")]))


@pytest.mark.parametrize(("mode", "lossless"), [("RGB", False), ("RGB", True), ("RGBA", False)])
def test_a_webps_size_is_known_before_it_opens(mode, lossless):
    Image.new(mode, (300, 200)).save("a.webp", lossless=lossless)
    assert webp_pixels(Path("a.webp").read_bytes()) == pytest.approx(300 * 200, rel=0.01)
