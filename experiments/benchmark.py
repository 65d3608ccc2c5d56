"""Times lit_aug beside its peers: from files with --photos, and from a batch in memory, drawing included.

python experiments/benchmark.py [WORKLOAD ...] [--device cuda] [--photos DIR] [--against CHECKOUT] [--output DIR]

With workloads named, only those are compared; without, profile, threads, growth, device costs and cold start follow.
"""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import against
import numpy as np
import peers
import scaling
import torch
from reporting import OURS, draw_chart, table
from target_workloads import TARGET_WORKLOADS
from timing import Time, hardware, interleaved, versions
from torch.utils._pytree import tree_leaves
from workloads import COSTED, ON_CPU, WORKLOADS

import lit_aug.transforms as T
from lit_aug.datasets.images.collate import collate

FLOOR = "floor"


def checked_runs(name: str, device: torch.device) -> dict[str, Callable[[], Any]]:
    """Our back ends must agree with the reference, and every peer must give a batch of the same kind."""
    workload, backends = WORKLOADS[name], {OURS: "auto", f"{OURS}, torch back end": "torch"}
    images = workload.batch()
    reference = tree_leaves(T.Compose(workload.transforms, backend="torch")(workload.inputs(images), seed=0))
    batch = workload.inputs(images := images.to(device))
    ours = {label: partial(T.Compose(workload.transforms, backend=each), batch) for label, each in backends.items()}
    for label, run in ours.items():
        for result, expected in zip(tree_leaves(run(seed=0)), reference, strict=True):
            # Posterize, solarize and equalize are steps: a pixel within rounding of one may fall on either side.
            wrong = (~((result.cpu().float() - expected).abs() <= 1 / 255)).float().mean()
            if not result.isfinite().all() or wrong > (1e-3 if name.endswith(("randaug", "-v2", "deit")) else 0):
                raise RuntimeError(f"{label} differs from the reference on {wrong:.2%} of {name}'s values")
    others = peers.installed(name, images)
    for peer, run in others.items():
        for theirs, expected in zip(tree_leaves(run()), reference, strict=True):
            if sorted(theirs.shape) != sorted(expected.shape) or theirs.dtype != expected.dtype:
                raise RuntimeError(f"{peer} gives {theirs.dtype} {tuple(theirs.shape)} for {name}")
    return ours | others | {FLOOR: _plain_copy(sum(each.numel() for each in reference), device)}


def target_runs(name: str, device: torch.device) -> dict[str, Callable[[], Any]]:
    """From a collated batch in memory. The peers work on the CPU, and their results are left there."""
    samples, pipeline = TARGET_WORKLOADS[name].samples(), TARGET_WORKLOADS[name].pipeline()
    (images, targets), _ = collate(samples, pipeline.roles, flat=True)
    ours = partial(pipeline, (images.to(device), targets))
    reference = T.Compose([pipeline], backend="torch")((images, targets), seed=0)[0]
    if (wrong := ((ours(seed=0)[0].cpu() - reference).abs() > 0.02).float().mean()) > 1e-3:
        raise RuntimeError(f"{OURS} differs from the reference on {wrong:.2%} of {name}'s values")
    others = importlib.import_module("peers.targets").installed(name, samples)
    for peer, run in others.items():
        if sorted((theirs := run()[0]).shape) != sorted(reference.shape) or theirs.itemsize != reference.itemsize:
            raise RuntimeError(f"{peer} gives {theirs.dtype} {tuple(theirs.shape)} for {name}")
    runs = {OURS: ours} | others | {FLOOR: _plain_copy(reference.numel(), device)}
    return {label: partial(_repeated, run, TARGET_WORKLOADS[name].batches) for label, run in runs.items()}


def _repeated(run: Callable[[], Any], count: int) -> None:
    for _ in range(count):
        run()


def _plain_copy(count: int, device: torch.device) -> Callable[[], Any]:
    """Bytes to floats, as many as the output has, into memory that is already mapped."""
    source = torch.ones(count, dtype=torch.uint8, device=device)
    out = source.float()
    return partial(np.copyto, out.numpy(), source.numpy()) if device.type == "cpu" else partial(out.copy_, source)


def comparison(results: dict[str, dict[str, Time]]) -> str:
    def row(name: str, times: dict[str, Time]) -> list[object]:
        ranked = sorted(times, key=lambda library: times[library].median)
        best = next((library for library in ranked if peers.sets_a_ratio(library)), None)
        rest = "; ".join(f"{each} {times[each].median:.0f}" for each in ranked if each not in (OURS, FLOOR, best))
        rival = [f"{best} {times[best]}", f"**{times[best].median / times[OURS].median:.1f}**"] if best else ["", ""]
        return [name, times[OURS], *rival, f"{times[FLOOR].median:.1f}", rest]

    header = ["Workload", OURS, "Fastest peer", "Times as fast", "Floor", "Others"]
    return table(header, (row(*each) for each in results.items()))


def sections(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    device, rounds = options.device, options.rounds
    chosen = options.workloads or [*(ON_CPU if device.type == "cpu" else WORKLOADS), *TARGET_WORKLOADS]
    names, with_targets = ([name for name in chosen if name in each] for each in (WORKLOADS, TARGET_WORKLOADS))
    yield "Hardware and versions", f"{hardware(device)}. {versions()}."
    if options.photos:
        loading = importlib.import_module("loading")
        from_files = loading.from_files(options.photos, device, min(rounds, 7))
        draw_chart(
            from_files, f"Milliseconds per photograph, from files: {hardware(device)}", options.output / "files.png"
        )
        share = f"{loading.share_sent(options.photos):.2f} of the photographs' bytes cross to the device."
        yield "From files: median ms per photograph (quartiles)", f"{loading.as_table(from_files)}\n\n{share}"
    if results := {name: interleaved(checked_runs(name, device), rounds, device) for name in names}:
        charted = {name: {each: own[each] for each in own if each != FLOOR} for name, own in results.items()}
        draw_chart(charted, f"Milliseconds per batch: {hardware(device)}", options.output / "benchmark.png")
        yield "Median ms per batch (quartiles)", comparison(results)
    if results := {name: interleaved(target_runs(name, device), rounds, device) for name in with_targets}:
        yield "Recipes with targets: median ms (quartiles)", comparison(results)
    if not options.workloads:
        if device.type == "cpu":
            yield "Profile", scaling.profile(names, rounds)
            yield "Threads", scaling.threads(names, rounds)
        yield "Small batches", scaling.small_batches(names, rounds, device)
        yield "Growth", scaling.growth(rounds, device)
        yield "Device costs of the torch back end", scaling.device_costs(list(COSTED))
        yield "Cold start", scaling.cold_start(device)
    if options.against:
        yield from against.sections(options.against, [], min(rounds, 7), options.photos)


def main() -> None:
    if not os.environ.items() >= against.RECYCLED_MEMORY.items():  # glibc reads these when a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | against.RECYCLED_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = [*WORKLOADS, *TARGET_WORKLOADS]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(known)}")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--output", type=Path, default="results", help="the folder for benchmark.md and benchmark.png")
    parser.add_argument("--photos", type=Path, help="a folder of folders of photographs: first time epochs from files")
    parser.add_argument(
        "--against",
        type=Path,
        help="another checkout: also time the first compile, and with --photos the host, beside it",
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {', '.join(known)}")
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a CUDA device, and torch finds none")
    warnings.filterwarnings("ignore", module="kornia|monai|nvidia")
    torch.set_num_threads(options.threads)
    options.output.mkdir(parents=True, exist_ok=True)
    with (options.output / "benchmark.md").open("w", encoding="utf-8") as file:
        for title, text in sections(options):
            for stream in (None, file):
                print(f"## {title}\n\n{text}\n", file=stream, flush=True)


if __name__ == "__main__":
    main()
