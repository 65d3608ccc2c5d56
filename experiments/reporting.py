"""Tables and the chart of the benchmark."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from timing import Time

OURS = "lit_aug"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _colour(name: str) -> str:
    if not name.startswith(OURS):
        return "#9fb1bc"
    return "#eeb5bc" if name.endswith("back end") else "#d1495b"


def draw_chart(results: dict[str, dict[str, Time]], title: str, path: Path) -> None:
    """One panel per workload, fastest on top, with the quartiles as whiskers."""
    from matplotlib.figure import Figure

    columns = min(len(results), 2)
    height = 0.27 * max(map(len, results.values()))
    figure = Figure(figsize=(5 * columns, 0.5 + height * -(-len(results) // columns)), layout="constrained")
    figure.suptitle(title)
    for number, (workload, times) in enumerate(results.items(), 1):
        axes = figure.add_subplot(-(-len(results) // columns), columns, number)
        names = sorted(times, key=lambda name: -times[name].median)
        low, median, high = zip(*(times[name] for name in names), strict=True)
        spread = [[abs(end - middle) for end, middle in zip(ends, median, strict=True)] for ends in (low, high)]
        colours = [_colour(name) for name in names]
        axes.bar_label(
            axes.barh([name.replace("`", "") for name in names], median, xerr=spread, color=colours),
            fmt="%.3g",
            padding=3,
            fontsize=8,
        )
        axes.set_title(workload, loc="left", fontweight="bold", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.15 * max(high)))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=100)
