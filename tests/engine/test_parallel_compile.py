"""The kernels that a program will call are compiled side by side."""

import os
import sys

import numba
import numpy as np
import pytest
import torch

import lit_aug.transforms as T
from lit_aug import recipes
from lit_aug.compat.numba_cache import is_missing
from lit_aug.core.compiler import kernel
from lit_aug.core.parallel_compile import compile_together
from lit_aug.engine.backends.numba import preparing

SOURCE = "def double(values):\n    return 2 * values[0]\ndef halve(values):\n    return values[0] / 2\n"


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_all_kernels_end_up_in_the_cache_and_no_process_is_left(tmp_path, monkeypatch):
    (tmp_path / "two_loops.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    import two_loops

    calls = [(kernel(each), (np.full(1, 6.0),)) for each in (two_loops.double, two_loops.halve)]
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(fork()) or forks[-1])
    assert all(is_missing(*call) for call in calls)
    compile_together(calls)
    assert not any(is_missing(*call) for call in calls)
    assert [function(*arguments) for function, arguments in calls] == [12, 3]
    with pytest.raises(ProcessLookupError):
        os.kill(*forks, 0)


@pytest.mark.parametrize("make", [recipes.imagenet_v2, recipes.deit, recipes.byol, None])
def test_the_foreseen_kernels_are_called_with_the_foreseen_types(make, photos, monkeypatch):
    foreseen = []
    monkeypatch.setattr(preparing, "compile_together", foreseen.extend)
    monkeypatch.setattr(preparing, "_prepared", set())
    images = photos.repeat(8, 1, 1, 1)
    batch = (images, torch.arange(32)) if make else {"image": images, "mask": images[:, 0]}
    (make(24) if make else T.RandomRotation(30))(batch, seed=0)
    unused = [each for each, arguments in foreseen if tuple(map(numba.typeof, arguments)) not in each.signatures]
    assert len(foreseen) >= 4
    assert {each.__name__ for each in unused} <= (set() if make else {"separable"})  # for an angle of exactly 0
