"""`lit-aug compare`: one table of the runs in a folder, and their curves."""

import posixpath
import sys
from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np
from jsonargparse import ArgumentParser, Namespace
from PIL import Image

from lit_aug.callbacks.loggers import save_png
from lit_aug.callbacks.previews.chart import line_chart, side_by_side
from lit_aug.callbacks.tables import write_csv
from lit_aug.cli.names import LOGS
from lit_aug.cli.outputs import shown
from lit_aug.cli.subcommands.base import Subcommand, checked_folder
from lit_aug.cli.subcommands.compare.differences import differences
from lit_aug.cli.subcommands.compare.groups import Run, read_groups
from lit_aug.core import files
from lit_aug.core.errors import InputError, MissingDataError


class _Row(NamedTuple):
    name: str
    settings: list[str]
    runs: list[Run]
    scores: dict[str, tuple[float, float | None]]  # the mean, and the deviation if there are several runs


class Compare(Subcommand):
    builds = "nothing"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", nargs="?", default=LOGS, help="The folder that holds the runs.")
        parser.add_argument("--metrics", nargs="+", help="The metrics to show; by default all.")
        parser.add_argument(
            "--epoch",
            type=Literal["last", "best"],
            default="last",
            help="Score each run at its end, or at its best epoch by the metric of its best checkpoint.",
        )
        parser.add_argument(
            "--output", type=str | None, help="The folder for compare.csv and compare.png, if not that of the runs."
        )

    def run(self, command: Any, options: Namespace) -> None:
        root = str(files.as_path(options.folder))
        if not files.is_folder(root):
            raise MissingDataError(f"compare needs a folder of runs, but {root} is no folder")
        output = checked_folder(options.output or root)
        groups, left_out = read_groups(root)
        if not groups:
            why = next((f"; {folder} is left out, since {reason}" for folder, reason in left_out.items()), "")
            raise MissingDataError(f"{root} has no finished run of lit-aug fit{why}")
        metrics = _chosen_metrics(groups, options.metrics)
        columns = differences([group[0].settings for group in groups])
        rows = [
            _Row(
                _name(group),
                [cells.get(place, "") for cells in columns.values()],
                group,
                _scores(group, at_best=options.epoch == "best"),
            )
            for place, group in enumerate(groups)
        ]
        for folder, reason in sorted(left_out.items()):
            print(_printable(f"lit-aug: left out {folder}: {reason}"), file=sys.stderr)
        print(_table(rows, list(columns), metrics))
        print(f"\nMean +/- standard deviation over the runs, at each one's {options.epoch} epoch.")
        write_csv(path := posixpath.join(output, "compare.csv"), _csv_rows(rows, list(columns), metrics))
        print(f"Wrote {shown(path)}")
        if metrics:
            save_png(_curves(rows, metrics), path := posixpath.join(output, "compare.png"))
            print(f"Wrote {shown(path)}")


def _chosen_metrics(groups: list[list[Run]], wanted: list[str] | None) -> list[str]:
    logged = {name for group in groups for run in group for values in run.epochs.values() for name in values}
    if unknown := [name for name in wanted or () if name not in logged]:
        raise InputError(f"no run has logged {unknown[0]!r}; they have {', '.join(sorted(logged)) or 'no metric'}")
    return list(dict.fromkeys(wanted or sorted(logged, key=lambda name: (not name.startswith("val"), name))))


def _name(runs: list[Run]) -> str:
    return ", ".join(dict.fromkeys(run.name or posixpath.basename(run.folder) for run in runs))


def _scores(runs: list[Run], at_best: bool) -> dict[str, tuple[float, float | None]]:
    """Only of the metrics that all the runs have, so that the row's count holds for each."""
    scores, summaries = [run.scores(at_best) for run in runs], {}
    for metric in set(scores[0]).intersection(*scores):
        values = np.array([each[metric] for each in scores])
        with np.errstate(all="ignore"):  # a run that diverged makes them NaN
            summaries[metric] = float(values.mean()), float(values.std(ddof=1)) if len(runs) > 1 else None
    return summaries


def _distinct(values: list[Any]) -> str:
    known = {str(each) for each in values if each is not None}
    return " ".join(sorted(known, key=lambda each: (len(each), each)))


def _repeats(rows: list[_Row]) -> dict[str, list[Any]]:
    """The columns that say what each mean is over."""
    columns: dict[str, list[Any]] = {"runs": [len(row.runs) for row in rows]}
    for heading, attribute in (("seeds", "seed"), ("data seeds", "data_seed"), ("folds", "fold")):
        if any(cells := [_distinct([getattr(run, attribute) for run in row.runs]) for row in rows]):
            columns[heading] = cells
    return columns


def _table(rows: list[_Row], settings: list[str], metrics: list[str]) -> str:
    def cell(row: _Row, metric: str) -> str:
        if metric not in row.scores:
            return ""
        mean, deviation = row.scores[metric]
        form = ".4f" if mean == 0 or 1e-2 <= abs(mean) < 1e5 else ".2e"
        return f"{mean:{form}}" if deviation is None else f"{mean:{form}} +/- {deviation:{form}}"

    repeats = _repeats(rows)
    lines = [["name", *settings, *repeats, *metrics]]
    for row, *counts in zip(rows, *repeats.values(), strict=True):
        lines.append([row.name, *row.settings, *map(str, counts), *(cell(row, metric) for metric in metrics)])
    lines = [list(map(_printable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _csv_rows(rows: list[_Row], settings: list[str], metrics: list[str]) -> list[list[Any]]:
    repeats = _repeats(rows)
    headings = [f"{metric} {part}" for metric in metrics for part in ("mean", "std")]
    lines: list[list[Any]] = [["name", *settings, *repeats, *headings, "folders"]]
    for row, *counts in zip(rows, *repeats.values(), strict=True):
        numbers = [each for metric in metrics for each in row.scores.get(metric, (None, None))]
        cells = ["" if each is None else f"{each:.8g}" for each in numbers]
        lines.append([row.name, *row.settings, *counts, *cells, ";".join(run.folder for run in row.runs)])
    return lines


def _labels(rows: list[_Row]) -> list[str]:
    """For the legend, which has little room: a name, and the settings that tell its rows apart."""
    names = Counter(row.name for row in rows)
    labels: list[str] = []
    for row in rows:
        is_telling = names[row.name] == 1 and (row.runs[0].name or not any(row.settings))
        columns = zip(*(each.settings for each in rows if each.runs[0].name == row.runs[0].name), strict=True)
        cells = [_own_part(cell, set(column)) for cell, column in zip(row.settings, columns, strict=True)]
        label = row.name if is_telling else " ".join(filter(None, [row.runs[0].name, *cells])) or row.name
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return labels


def _own_part(cell: str, column: set[str]) -> str:
    """Nothing if all cells are alike, and of a path what follows the folder that all paths share."""
    if len(column) == 1:
        return ""
    shared = posixpath.commonprefix([each for each in column if "/" in each])
    return cell.removeprefix(shared[: shared.rfind("/") + 1])


def _curves(rows: list[_Row], metrics: list[str]) -> Image.Image:
    labels, charts = _labels(rows), []
    for metric in metrics:
        curves = {label: [run.curve(metric) for run in row.runs] for label, row in zip(labels, rows, strict=True)}
        charts.append(line_chart(f"{metric}: each run, and their mean", curves, "epoch"))
    return side_by_side(charts)


def _printable(text: str) -> str:
    """A name may hold a line break, or what the terminal's encoding lacks."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
