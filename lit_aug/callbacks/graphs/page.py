"""Operations as a page that needs no script and no download, for loggers that draw no graph themselves."""

from html import escape

from lit_aug.callbacks.graphs.capture import Node, needed

_ROW, _LANE, _MARGIN = 22, 12, 16  # in pixels
_CHARACTER = 7.3  # the width of one in the font below
_STYLE = "font: 12px monospace; background: white"
_INK, _FAINT, _LINE = "#084594", "#666", "#9ecae1"


def graph_page(nodes: list[Node]) -> str:
    """One row for each operation, from the inputs down. A connection that skips rows runs in a lane on the left."""
    nodes = needed(nodes)
    rows = {node: row for row, node in enumerate(nodes)}
    edges = sorted(
        {(rows[source], rows[node]) for node in nodes for source in node.sources}, key=lambda e: (e[1] - e[0], e)
    )
    lanes = _lanes(edges)
    x = _MARGIN + _LANE * max(lanes.values(), default=0)
    columns = [[*_cells(node)] for node in nodes]
    starts = [x + _MARGIN]
    for column in zip(*columns, strict=True):
        starts.append(starts[-1] + round(_CHARACTER * max(map(len, column))) + _MARGIN)

    shapes = [
        f'<path d="M{x} {_y(a)}L{x - _LANE * lane} {_y(a) + _ROW // 2}V{_y(b) - _ROW // 2}L{x} {_y(b)}" '
        f'fill="none" stroke="{_LINE}" stroke-width="2"/>'
        for (a, b), lane in lanes.items()
    ]
    for row, cells in enumerate(columns):
        shapes.append(f'<circle cx="{x}" cy="{_y(row)}" r="4" fill="{_INK}"/>')
        shapes += [
            f'<text x="{start}" y="{_y(row) + 4}" fill="{_FAINT if place else _INK}">{escape(cell)}</text>'
            for place, (start, cell) in enumerate(zip(starts, cells, strict=False))
        ]
    size = f'width="{starts[-1]}" height="{_y(len(nodes))}"'
    return (
        f'<!DOCTYPE html>\n<meta charset="utf-8">\n<svg {size} style="{_STYLE}">\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _cells(node: Node) -> tuple[str, ...]:
    """The operation, its result, its module and its weights."""
    shape = [side if isinstance(side, int) else -1 for result in node.results[:1] for side in result.shape]
    title = f"{node.op} {node.name}" if node.op in ("input", "output") else node.op
    scope = "" if node.op in ("input", "output") else "/".join(node.scope)
    return title, str(shape) if node.results else "", scope, ", ".join(node.weights)


def _lanes(edges: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Short connections come first and get the inner lanes. Those from one operation may share theirs."""
    lanes: dict[tuple[int, int], int] = {}
    used: dict[tuple[int, int], int] = {}  # by lane and gap between two rows: the row that its connection comes from
    for start, end in edges:
        lane = int(end - start > 1)
        while any(used.get((lane, gap), start) != start for gap in range(start, end)):
            lane += 1
        used |= {(lane, gap): start for gap in range(start, end)}
        lanes[start, end] = lane
    return lanes


def _y(row: int) -> int:
    return _MARGIN + _ROW * row
