"""Draws a chunk program as SVG: a timeline of its blocks, and its predicted time by size."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from itertools import chain

from ...dialects.chunk import steps
from ...dialects.chunk.topology import Topology
from ...lowering.chunk.findings import Finding
from ...lowering.chunk.plan_ops import plan_name
from ...lowering.chunk.schedule import Event, Schedule
from ...lowering.chunk.timing import Timing, timing

STEP, ROW, LINE, MARGIN, LABELS = 46, 24, 16, 16, 124
CHART_WIDTH, CHART_HEIGHT = 520, 170
MOST_ARROWS = 4000  # More would hide the ops, and make a browser slow.

_STYLE = """text{font:11px sans-serif;fill:#222}.title{font-size:14px;font-weight:bold}
.op text{font-size:9px;text-anchor:middle}.band{fill:#f3f4f6}.data rect{fill:#a9cdf0}
.give rect{fill:#b7e1b0}.take rect{fill:#f7dc9c}.fence rect{fill:#d5d7db}.stuck{opacity:.45}
.faulty{opacity:1}.faulty rect{stroke:#c81e1e;stroke-width:2.5}.error{fill:#c81e1e}
path{fill:none}.signal{stroke:#3c8a34;opacity:.55}.transfer{stroke:#1f66b0;opacity:.55}
.fault{stroke:#c81e1e;stroke-width:2;stroke-dasharray:5 3}.grid{stroke:#d5d7db}
.curve{stroke:#1f66b0;stroke-width:2}"""

_MARKERS = "".join(
    f'<marker id="{name}" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
    f'markerUnits="userSpaceOnUse" orient="auto"><polygon points="0,0 8,4 0,8" fill="{colour}"/>'
    "</marker>"
    for name, colour in (("signal", "#3c8a34"), ("transfer", "#1f66b0"), ("fault", "#c81e1e"))
)

Point = tuple[float, float]


def _text(x: float, y: float, text: str, more: str = "") -> str:
    printable = "".join(c if c.isprintable() else "\ufffd" for c in text)
    return f'<text x="{x:g}" y="{y:g}"{more}>{escape(printable)}</text>'


def _arrow(start: Point, end: Point, kind: str) -> str:
    line = f"M{start[0]:g} {start[1]:g}L{end[0]:g} {end[1]:g}"
    return f'<path class="{kind}" d="{line}" marker-end="url(#{kind})"/>'


def _columns(schedule: Schedule) -> dict[Event, int]:
    """Each op stands after all that it waits for. Those that never run follow in their block."""
    columns, free, ran = dict[Event, int](), [0] * len(schedule.blocks), set(schedule.order)
    for event in (*schedule.order, *(e for e in chain(*schedule.events) if e not in ran)):
        if event not in columns:
            group = event.awaited if isinstance(event.op, steps.BarrierOp) else []
            group = group or [event]
            after = (columns[cause] + 1 for cause in event.causes)
            column = max([*(free[member.block.id] for member in group), *after])
            for member in group:
                columns[member], free[member.block.id] = column, column + 1
    return columns


def _box(event: Event, at: Point, marks: str) -> str:
    op, (x, y) = event.op, at
    label = (plan_name(op) if isinstance(op, steps.DataOp) else None) or op.name.partition(".")[2]
    sync = "give" if event.gives else "take" if event.takes else "fence"
    kind = "data" if event.transfers else sync
    return (
        f'<g class="op {kind}{marks}"><title>{escape(str(event))}</title>'
        f'<rect x="{x - STEP / 2 + 3:g}" y="{y - 8:g}" width="{STEP - 6}" height="16" rx="3"/>'
        f"{_text(x, y + 3, label)}</g>"
    )


def _arrows(schedule: Schedule, points: dict[Event, Point], tops: list[float]) -> Iterator[str]:
    reach = STEP / 2 - 3
    for event in schedule.order:
        x, y = points[event]
        for cause in dict.fromkeys(event.causes):
            start, kind = points[cause], "transfer" if event.transfers else "signal"
            yield _arrow((start[0] + reach, start[1]), (x - reach, y), kind)
        ends = {
            (address[0], is_write): None
            for transfer in event.transfers
            for addresses, is_write in ((transfer.sources, False), (transfer.targets, True))
            for address in addresses
            if address[0] != event.rank and address[1] != "p"
        }
        for rank, is_write in ends:
            shift, side = 6 if is_write else -6, 8 if tops[rank] > y else -8
            here, there = (x + shift, y + side), (x + shift, tops[rank] + 3)
            yield _arrow(*((here, there) if is_write else (there, here)), "transfer")


def _timeline(schedule: Schedule, fault: Finding | None, top: float) -> tuple[list[str], Point]:
    columns, ran = _columns(schedule), set(schedule.order)
    width = LABELS + STEP * (max(columns.values(), default=0) + 1) + MARGIN
    parts, rows, tops = list[str](), list[float](), list[float]()
    for number, rank in enumerate(schedule.ranks):
        count = len(rank.blocks)
        tops.append(top)
        height = max(count, 1) * ROW + 8
        parts.append(f'<rect class="band" y="{top:g}" width="{width}" height="{height}"/>')
        parts.append(_text(MARGIN, top + 20, f"rank {number}", ' font-weight="bold"'))
        for block in range(count):
            rows.append(top + 16 + block * ROW)
            parts.append(_text(MARGIN + 56, rows[-1] + 4, f"block {block}"))
        top += height + 8
    points = {e: (LABELS + (n + 0.5) * STEP, rows[e.block.id]) for e, n in columns.items()}
    arrows = list(_arrows(schedule, points, tops))
    parts += arrows if len(arrows) <= MOST_ARROWS else ()
    blamed = list(fault.ops) if fault else []
    for event, point in points.items():
        is_blamed = event.op in blamed or event.block.op in blamed
        parts.append(_box(event, point, " stuck" * (event not in ran) + " faulty" * is_blamed))
    firsts: dict[object, Point] = {event.op: point for event, point in reversed(points.items())}
    marked = [firsts[op] for op in blamed if op in firsts]
    if fault is not None and len(marked) > 1:
        pairs = list(zip(marked, [*marked[1:], marked[0]]))
        shown = pairs if fault.name == "deadlock" else pairs[:1]
        parts += (_arrow(*pair, "fault") for pair in shown)
    if len(arrows) > MOST_ARROWS:
        parts.append(_text(MARGIN, top + 8, f"The {len(arrows)} arrows are left out."))
    return parts, (width, top + LINE)


def _chart(predicted: Timing, top: float) -> Iterator[str]:
    """Both axes are logarithmic."""
    powers = range(10, 31)
    logs = [math.log10(max(predicted.seconds(2**power) * 1e6, 0.01)) for power in powers]
    low, left, bottom = math.floor(logs[0]), MARGIN + 56, top + LINE + CHART_HEIGHT
    high = max(math.ceil(logs[-1]), low + 1)

    def x(power: int) -> float:
        return left + (power - powers[0]) / (len(powers) - 1) * CHART_WIDTH

    def y(log: float) -> float:
        return round(bottom - (log - low) / (high - low) * CHART_HEIGHT, 1)

    rate = f" + size / {1e-9 / predicted.per_byte:.3g} GB/s" if predicted.per_byte else ""
    yield _text(MARGIN, top, f"Predicted time: {predicted.latency * 1e6:.3g} µs{rate}")
    for decade in range(low, high + 1):
        yield f'<path class="grid" d="M{left} {y(decade):g}h{CHART_WIDTH}"/>'
        unit = min(max(decade // 3, 0), 2)
        label = f"{10.0 ** (decade - 3 * unit):g} {('µs', 'ms', 's')[unit]}"
        yield _text(left - 6, y(decade) + 4, label, ' text-anchor="end"')
    for power in powers[::5]:
        label = f"{1 << power % 10} {'KMG'[power // 10 - 1]}iB"
        yield _text(x(power), bottom + LINE, label, ' text-anchor="middle"')
    line = "L".join(f"{x(power):g} {y(log):g}" for power, log in zip(powers, logs))
    yield f'<path class="curve" d="M{line}"/>'


def to_picture(schedule: Schedule, findings: Sequence[Finding], topology: Topology) -> str:
    program, fault = schedule.program, next((found for found in findings if found.is_error), None)
    title = f"{program.sym_name.data}: {program.collective.data} on {len(schedule.ranks)} ranks"
    parts, top = [_text(MARGIN, 24, title, ' class="title"')], 24 + LINE * 1.5
    legend = "Blue arrows carry data and green ones signals. Pale ops never run."
    verdict = f"{fault.name}: {fault.message}" if fault else "Proved."
    for line in (*(x for text in verdict.splitlines() for x in textwrap.wrap(text, 110)), legend):
        parts.append(_text(MARGIN, top, line, ' class="error"' * (bool(fault) and line != legend)))
        top += LINE
    timeline, (width, top) = _timeline(schedule, fault, top)
    parts += timeline
    if not schedule.blocked_on:
        parts += _chart(timing(schedule, topology), top + LINE)
        top += CHART_HEIGHT + 4 * LINE
    size = f'width="{max(width, CHART_WIDTH + 200):g}" height="{top:g}"'
    head = f"<style>{_STYLE}</style><defs>{_MARKERS}</defs>"
    lines = (head, '<rect width="100%" height="100%" fill="white"/>', *parts)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n' + "\n".join(lines) + "\n</svg>\n"
