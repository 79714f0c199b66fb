"""The installed commands. Most of a short run is imports, which the collector would only slow."""

import gc
from importlib import import_module

from ..runtime.collector import collector_paused


def _launch(name: str) -> int:
    with collector_paused():
        main = import_module(f".{name}", __package__).main
        gc.freeze()
    status = main()
    gc.freeze()  # Or it would go through the module's ops once more, at the exit.
    return status


def mw_opt() -> int:
    return _launch("mw_opt")


def mw_plan() -> int:
    return _launch("mw_plan")


def mw_run() -> int:
    return _launch("mw_run")
