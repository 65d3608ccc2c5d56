"""On a tiny kernel. Declaring it again stands for a new process, since only the disk is shared."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import lit_aug
from lit_aug.core import kernel_cache
from lit_aug.core.compiler import kernel
from tests.faults.limits import disk_full_after, killed_after
from tests.processes import ENVIRONMENT

pytestmark = pytest.mark.slow

SOURCE = "def double(number):\n    return 2 * number\n"


def flipped(contents):
    middle = len(contents) // 3
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


DAMAGE = {
    "empty": lambda contents: b"",
    "cut": lambda contents: contents[: len(contents) // 2],
    "garbage": lambda contents: np.random.default_rng(0).bytes(len(contents)),
    "one bit": flipped,
}


@pytest.fixture(autouse=True)
def _own_cache(_fresh_start, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.config.reload_config()
    Path("tiny.py").write_text(SOURCE)
    yield
    monkeypatch.undo()
    numba.config.reload_config()


def declared():
    exec(compile(Path("tiny.py").read_text(), Path("tiny.py").absolute(), "exec"), names := {"__name__": "builtins"})
    return kernel(names["double"])


def is_compiled_for(number):
    double = declared()
    assert double(number) == 2 * number
    return not double.stats.cache_hits


def files():
    return sorted(path for path in Path("cache").rglob("*") if not path.is_dir())


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_heals(damage):
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, False]
    for path in files():
        path.write_bytes(damage(path.read_bytes()))
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, False]


def test_one_kernels_file_never_passes_for_anothers():
    assert [is_compiled_for(3), is_compiled_for(0.25), is_compiled_for(3), is_compiled_for(0.25)] == [1, 1, 0, 0]
    first, second = files()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert [is_compiled_for(3), is_compiled_for(0.25)] == [True, True]


def test_an_edited_kernel_is_compiled_again():
    assert is_compiled_for(3)
    Path("tiny.py").write_text(SOURCE.replace("2", "20"))
    assert declared()(3) == 60


def test_a_change_to_any_code_that_kernels_reach_compiles_again(monkeypatch):
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, False]
    monkeypatch.setattr(kernel_cache, "source_digest", lambda: "of another release")
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, False]
    assert len(files()) == 1


def test_the_digest_covers_all_that_kernels_import():
    package, covered = Path(lit_aug.__file__).parent, set(kernel_cache.sources())
    texts = {path: path.read_text() for path in package.rglob("*.py")}
    compiled = [path for path, text in texts.items() if "core.compiler import" in text or "@triton.jit" in text]
    assert len(compiled) > 20
    for path in compiled:
        for name in re.findall(r"^from lit_aug\.([\w.]+) import", texts[path], re.M):
            module = Path(importlib.util.find_spec(f"lit_aug.{name}").origin)
            assert module in covered or module.parent.name == "triton", (path, name)  # Triton hashes its own


def test_kernels_run_if_numbas_cache_changes_inside(monkeypatch):
    from numba.core.caching import Cache

    monkeypatch.delattr(Cache, "_index_key")
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, True]


def test_a_file_that_can_be_neither_read_nor_replaced():
    is_compiled_for(3)
    (path,) = files()
    path.unlink()
    path.mkdir()
    assert is_compiled_for(3)
    assert files() == []


def test_a_folder_that_is_lost_during_the_run():
    double = declared()
    shutil.rmtree("cache")
    Path("cache").touch()
    assert double(3) == 6


def test_a_full_disk_and_a_kill_leave_nothing_that_is_loaded():
    with disk_full_after(1000):
        assert is_compiled_for(3)
    assert files() == []
    killed_after(1000, lambda: is_compiled_for(3))
    assert [is_compiled_for(3), is_compiled_for(3)] == [True, False]


def test_processes_and_processors_share_a_folder():
    script = f"from lit_aug.core.compiler import kernel\n@kernel\n{SOURCE}"
    script += "import sys\nprint([double(eval(each)) for each in sys.argv[1:]], len(double.stats.cache_hits))"
    Path("tiny.py").write_text(script)

    def start(*numbers, **environment):
        environment = os.environ | ENVIRONMENT | environment
        return subprocess.Popen(
            [sys.executable, "tiny.py", *numbers], env=environment, stdout=subprocess.PIPE, text=True
        )

    together = start("3"), start("0.25"), start("3", NUMBA_CPU_NAME="generic")
    assert [each.communicate()[0] for each in together] == ["[6] 0\n", "[0.5] 0\n", "[6] 0\n"]
    assert len(files()) == 3
    assert start("3", "0.25").communicate()[0] == "[6, 0.5] 2\n"


def test_tritons_cache():
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"} | ENVIRONMENT
    done = subprocess.run([sys.executable, "-m", "tests.faults.triton_job"], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == {
        "new": ["compiled", "loaded"],
        **{name: ["compiled", "loaded"] for name in ("empty", "cut binary", "one bit in the binary")},
        "unwritable": ["compiled", "compiled"],
    }
