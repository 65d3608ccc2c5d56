"""Compiles a tiny kernel for a GPU that is not there, twice after each fault, and prints where the binary came from."""

import json
import shutil
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from lit_aug.engine.backends.triton_cache import checked_cache


@triton.jit
def one(place):
    tl.store(place, 1.0)


def main():
    origins, binaries, report = [], set(), {}
    triton.knobs.cache.dir = str(cache := Path("triton").absolute())
    triton.knobs.compilation.listener = lambda cache_hit, **_: origins.append("loaded" if cache_hit else "compiled")

    def compile_twice(name):
        for _ in range(2):
            with checked_cache():
                source = triton.compiler.ASTSource(one, {"place": "*fp32"})
                binaries.add(triton.compile(source, GPUTarget("cuda", 80, 32)).asm["cubin"])
        report[name] = origins[-2:]

    compile_twice("new")
    for name, pattern, damage in [
        ("empty", "*.*", lambda old: b""),
        ("cut binary", "*.cubin", lambda old: old[:500]),
        ("one bit in the binary", "*.cubin", lambda old: old[:-1] + bytes([old[-1] ^ 1])),
    ]:
        for path in cache.rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        compile_twice(name)
    shutil.rmtree(cache)
    cache.touch()
    compile_twice("unwritable")
    assert len(binaries) == 1
    assert triton.knobs.cache.manager_class is None
    print(json.dumps(report))


if __name__ == "__main__":
    main()
