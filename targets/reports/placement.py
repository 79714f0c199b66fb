"""Draws how a tensor lies on a mesh, as text."""

from collections.abc import Sequence
from itertools import groupby

from ...dialects.support.extents import Shape
from ...dialects.support.mesh import Mesh, Placement, shard_box

MOST_PIECES = 8
"""Along a side. Of more, the middle ones are left out."""
_GAP = "..."


def listed_devices(devices: Sequence[int]) -> str:
    runs = [[d for _, d in run] for _, run in groupby(enumerate(devices), lambda x: x[1] - x[0])]
    words = [f"{run[0]}-{run[-1]}" if run[2:] else ",".join(map(str, run)) for run in runs]
    return ",".join(words if len(words) <= 4 else (*words[:2], _GAP, words[-1]))


def _shortened(labels: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > MOST_PIECES:
        distinct[MOST_PIECES - 2 : -1] = [_GAP]
    return distinct


def picture(shape: Shape, placement: Placement, mesh: Mesh) -> str:
    """A box for each distinct shard, with its indices and the devices that hold it.

    The last split dimension runs across, unless it is a matrix's first. The others run down.
    """
    dims = sorted(placement.split_dims)
    across = [dims[-1]] if dims and (dims[-1] or len(shape) == 1) else []
    down = [dim for dim in dims if dim not in across]
    holders: dict[tuple[str, str], list[int]] = {}
    places: dict[str, list[tuple[int, ...]]] = {}
    empty: list[int] = []
    for device, rank in zip(mesh.devices, mesh.coordinates()):
        starts, counts = shard_box(shape, placement, mesh, rank)
        if any(counts[dim] == 0 for dim in dims):
            empty.append(device)
            continue
        row, column = (
            " ".join(f"d{dim}[{starts[dim]}:{starts[dim] + counts[dim]}]" for dim in side)
            for side in (down, across)
        )
        holders.setdefault((row, column), []).append(device)
        places[row] = [tuple(rank[axis] for axis in placement.axes_of(dim)) for dim in down]
    rows = _shortened(sorted(places, key=places.__getitem__))
    columns = _shortened([column for _, column in holders])
    cells = [
        [listed_devices(holders[r, c]) if (r, c) in holders else _GAP for c in columns]
        for r in rows
    ]
    widths = [max(map(len, texts)) + 2 for texts in zip(columns, *cells)]
    margin = max(map(len, rows), default=0)

    def line(label: str, texts: Sequence[str], bar: str, fill: str = " ") -> str:
        boxes = "".join(text.center(width, fill) + bar for text, width in zip(texts, widths))
        return f"{label:>{margin}} {bar}{boxes}".rstrip()

    border = line("", [""] * len(columns), "+", "-")
    lines = [line("", columns, " ")] * bool(across) + [border] * bool(rows)
    for label, texts in zip(rows, cells):
        lines += [line(label, texts, "|"), border]
    if empty:
        lines.append(f"empty on {listed_devices(empty)}")
    if placement.reduction is not None:
        axes = list(placement.partial_axes)
        lines.append(f"awaits a {placement.reduction} along mesh axes {axes}")
    return "\n".join(lines)
