"""What the commands' arguments share."""

import argparse
from importlib.metadata import version
from typing import Any


def _size(text: str) -> tuple[str, int]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value.isdecimal() or len(value) > 19 or int(value) >= 2**63:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, below 2**63, not {text!r}")
    return name, int(value)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """For a command that runs a function."""
    listed: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add = parser.add_argument
    add("--input", metavar="A.npy", help="whole arrays, .npy or .npz (default: random)", **listed)
    add("--size", metavar="N=8", type=_size, help="a symbol that no input determines", **listed)


def add_plugins(parser: argparse.ArgumentParser) -> None:
    text = "add the dialects and passes that this file defines"
    parser.add_argument("--load", metavar="PLUGIN.py", action="append", default=[], help=text)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"{parser.prog} {version('meshwright')}, on xDSL {version('xdsl')}")
        parser.exit()


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
