"""Shared by the tests and the doctests."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
import skimage.data
import torch

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores already
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would look for a newer version when it is imported
if not torch.cuda.is_available():  # it must be set before Triton's kernels are declared
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _fresh_start(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    """No test sees another's seed or files."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def real_data() -> Path:
    if not (folder := os.environ.get("LIT_AUG_TEST_DATA")):
        pytest.skip("needs real data; set LIT_AUG_TEST_DATA to its folder")
    return Path(folder)


@pytest.fixture
def triton_device() -> Iterator[str]:
    """Where the Triton kernels run: on a GPU, or else on the CPU under an interpreter that checks every address."""
    pytest.importorskip("triton")
    from tests.engine.interpreter import checked_interpreter

    with contextlib.nullcontext() if torch.cuda.is_available() else checked_interpreter():
        yield "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def photos() -> torch.Tensor:
    """Four real photographs, `(4, 3, 40, 56)` uint8."""
    pictures = (getattr(skimage.data, name)()[:280:7, :392:7] for name in ("astronaut", "chelsea", "coffee", "rocket"))
    return torch.stack([torch.from_numpy(picture).permute(2, 0, 1) for picture in pictures])
