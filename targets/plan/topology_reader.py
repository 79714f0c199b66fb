"""Reads a topology file."""

import difflib
import math
from typing import Any

from ...dialects.chunk.topology import ROUTES, Speed, Topology
from ...dialects.support.errors import CompileError, Location
from .located_json import Record, parse_json, shown

FORMAT_VERSION = 1

_SPEED_KEYS = ("latency_us", "bandwidth_gb_s")


def _check_keys(record: Record, known: tuple[str, ...]) -> None:
    for key in record.fields:
        if key not in known:
            advice = " or ".join(difflib.get_close_matches(key, known, 1) or known)
            raise record.refusal(f"there is no setting {shown(key)}; did you mean {advice}?")


def _speed(route: Record, usual: Speed) -> Speed:
    _check_keys(route, _SPEED_KEYS)
    numbers = list(usual)
    for position, (key, least) in enumerate(zip(_SPEED_KEYS, (0, 0.001))):
        if key in route:
            value: Any = route.fields[key]
            if type(value) not in (int, float) or not least <= value <= 1e9:
                raise route.refusal(f'"{key}" must be from {least} to 1e9, not {shown(value)}')
            numbers[position] = math.floor(value * 1000 + 0.5)
    return Speed(*numbers)


def read_topology(text: str, name: str) -> Topology:
    if not isinstance(record := parse_json(text, name), Record):
        raise CompileError("expected a topology, which is a JSON object", Location(name, 1, 1))
    record.check_version(FORMAT_VERSION)
    _check_keys(record, ("version", "ranks_per_node", *ROUTES))
    usual = Topology()
    speeds = {
        route: _speed(record.get(route, Record), getattr(usual, route) or usual.memory)
        for route in ROUTES
        if route in record
    }
    return Topology(record.number("ranks_per_node", 1, 2**31, None), **speeds)
