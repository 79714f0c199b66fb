"""Takes one call of NumPy: records it if it can be, and otherwise has NumPy run it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.support.errors import describe, located_cause
from ...runtime.locks import RECORDING_LOCK
from ..execution.steps import Unsupported
from ..locations import locate, user_site
from ..recording.recorder import Recorder
from . import templates
from .active import state
from .catalog import Lowering
from .fallback import rehearse, run_in_numpy

_REWORDED = (ValueError, IndexError, np.exceptions.AxisError)
_UNKNOWN_SITE = (compile("", "<unknown>", "exec"), 0)


def dispatch(
    recorder: Recorder | None,
    name: str,
    lowering: Lowering | None,
    in_numpy: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    is_pure: bool = True,
) -> Any:
    if recorder is None:
        return run_in_numpy(None, name, in_numpy, args, kwargs)
    refusal: Exception | None = None
    with RECORDING_LOCK:
        if recorder.site is not None and state.recorder is recorder:  # Within another lowering.
            if lowering is None:
                raise Unsupported
            return lowering(*args, **kwargs)
        site, outer = user_site(sys._getframe(2)) or _UNKNOWN_SITE, state.recorder
        is_recorded = lowering is not None and recorder.begin_op(site)
        if lowering is not None and not is_recorded and recorder.must_record:
            rehearse(name, in_numpy, args, kwargs)
            is_recorded = True
        if lowering is not None and is_recorded:
            try:
                recorder.site, state.recorder = site, recorder
                result = templates.lower(recorder, lowering, args, kwargs)
            except (Unsupported, TypeError, ValueError, IndexError, OverflowError) as error:
                if located_cause(error) is not None:
                    raise  # An earlier op of the segment failed.
                refusal = error.with_traceback(None)
            except BaseException:
                recorder.segment.repair()
                raise
            else:
                if recorder.checks_at_once:
                    recorder.site = None
                    recorder.check_now()
                return result
            finally:
                recorder.site, state.recorder = None, outer
    # NumPy has the last word on what is an error, unless asking it is a forbidden graph break.
    if recorder.forbids_breaks is None or type(refusal) not in _REWORDED:
        try:
            return run_in_numpy(recorder, name, in_numpy, args, kwargs, is_pure)
        except Exception as error:
            if type(error) not in _REWORDED or located_cause(error) is not None or refusal is None:
                raise
            refusal = error.with_traceback(None)
    assert refusal is not None
    raise type(refusal)(describe(f"{name}: {refusal}", locate(site))) from None
