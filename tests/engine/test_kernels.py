"""The CPU kernels in other processes, on other processors and threads."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

import lit_aug
import lit_aug.transforms as T
from lit_aug.engine.backends.numba.lanes import LANES


def run_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(lit_aug.__file__).parents[1])} | environment
    header = "import torch, lit_aug.transforms as T\nimages = torch.randint(256, (64, 3, 50, 70), dtype=torch.uint8)\n"
    command = [sys.executable, "-c", header + textwrap.dedent(code)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done


def test_a_processor_without_vector_extensions_the_other_width_of_lanes_and_a_forked_child():
    code = """
        import os
        torch.set_num_threads(2)
        steps = [T.RandomResizedCrop(37), T.RandomRotation(30, p=0.5), T.ColorJitter(0.4, 0.4)]
        ours = T.Compose(steps, backend="numba")(images, seed=0)
        if os.fork() == 0:
            os._exit(int((T.Compose(steps)(images, seed=0).numpy() != ours.numpy()).any()))
        assert os.wait()[1] == 0
        print(float((ours - T.Compose(steps, backend="torch")(images, seed=0)).abs().max()))
    """
    assert float(run_python(code, NUMBA_CPU_NAME="generic", LIT_AUG_LANES=str(24 - LANES)).stdout) < 1e-4


def test_without_numba_auto_warns_once_and_uses_torch():
    code = """
        import sys
        sys.modules["numba"] = None
        assert all(torch.equal(T.RandomVerticalFlip(1)(images), images.flip(2) / 255) for _ in range(3))
    """
    assert run_python(code).stderr.count("kernels cannot be loaded") == 1


def test_the_number_of_threads_changes_nothing():
    images = torch.randint(256, (40, 3, 90, 90), dtype=torch.uint8)
    pipeline, results = T.Compose([T.RandomResizedCrop(80), T.RandomRotation(9, p=0.5), T.ColorJitter(0, 0.5)]), []
    before = torch.get_num_threads()
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        results.append(pipeline(images, seed=0))
    assert torch.equal(results[0], results[1])


def test_every_byte_is_divided_exactly():
    images = torch.arange(256, dtype=torch.uint8).view(1, 1, 8, 32)
    assert torch.equal(T.Compose([T.RandomVerticalFlip(0)], backend="numba")(images), images / 255)


def test_memory_is_reused_only_after_its_last_view_is_gone():
    images, flip = torch.randint(256, (8, 3, 128, 128), dtype=torch.uint8), T.RandomHorizontalFlip(1)
    first = flip(images)
    address, view, array = first.data_ptr(), first[3, 1], flip(images).numpy()[3, 1]
    del first
    for _ in range(6):
        assert flip(images * 0).data_ptr() != address
    assert torch.equal(view, images[3, 1].flip(-1) / 255)
    assert (array == view.numpy()).all()
    del view
    assert flip(images).data_ptr() == address


def test_compiling_is_announced_and_loading_is_not(tmp_path):
    code = """
        import numpy
        from lit_aug.core.random import Draw
        Draw(numpy.zeros(2, "u8")).fork("another kernel").uniform()
    """
    counts = [run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stderr.count("is compiling") for _ in range(2)]
    assert counts == [1, 0]
