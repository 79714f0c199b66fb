"""The lower half of the recorder: its state, and what adds to a segment without running one."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import DType
from ...dialects.support.mesh import Mesh, Placement, same_grid
from ..execution import switches
from ..execution.job import Job
from ..execution.programs import Programs
from ..execution.steps import Data, Properties, Shape, type_of, typed_op
from ..execution.symbolic import Number
from ..locations import CallSite, user_error
from .index_maps import inverse
from .inputs import InputChecks, RetainedInputs
from .journal import Journal
from .loops import LoopBreaks, first_limit, only_elements_lately
from .segment import Segment
from .traced import Traced, permute, stride_order

_new = object.__new__


RECORDED_OPERATION, RECORDED_SEGMENT = 3_000, 80_000
"""Rough nanoseconds to record an operation, and to end a segment."""
HANDED_OVER_LOOP = 45_000
"""Likewise to leave a loop to code that is not watched, and to take it back."""
NUMPY_OPERATION, REPLAYED_SEGMENT = 500, 25_000
"""Likewise for NumPy to start an operation, and for a replay to run a segment."""


class Effort:
    """How much a call has recorded, against how much compiling it could save."""

    steps: int = 0
    work: float = 0
    segments: int = 0
    loops: int = 0

    def count(self, job: Job) -> None:
        self.steps += len(job.types)
        self.work += job.savings
        self.segments += 1

    def nanoseconds(self, operations: int) -> int:
        """Given how many the hooks have performed."""
        breaks = self.segments * RECORDED_SEGMENT + self.loops * HANDED_OVER_LOOP
        return (self.steps + operations) * RECORDED_OPERATION + breaks

    def replay_gains(self) -> bool:
        """Between many graph breaks, a replay takes longer than NumPy."""
        return self.segments * REPLAYED_SEGMENT <= self.work + self.steps * NUMPY_OPERATION

    def needs_recording(self) -> None:
        """Never run the call unrecorded: gradients and transforms need its steps."""
        self.work = math.inf


@dataclass(eq=False, repr=False)
class SegmentBuilder:
    array_type: type[Traced]
    programs: Programs
    mesh: Mesh | None = None
    fastmath: bool = False
    forbids_breaks: str | None = None
    """The option that needs the call to be one segment, if any does."""
    is_lazy: bool = False

    def __post_init__(self) -> None:
        self.effort, self._loop_breaks = Effort(), LoopBreaks()
        self.journal = Journal(("it is lazy", None) if self.is_lazy else None)
        self.site: CallSite = None
        """Of the NumPy call that is being recorded, unless that takes the fast path."""
        self.has_other_meshes = False
        self.segment = Segment(0)
        self.start_segment()

    def start_segment(self) -> None:
        old, current = self.segment, switches.current
        # A loop over elements may materialise each, and so break the graph after each.
        accesses = old.element_accesses if old.element_accesses and only_elements_lately(old) else 0
        new = Segment(0 if current.bisects else first_limit(current.max_length))
        new.element_accesses, self.segment = accesses, new
        self._retained, self._input_checks = RetainedInputs(), InputChecks()
        for root in old.visible:
            root._segment = None
        # Values that outlive the segment must keep nothing of it alive.
        vars(old).clear()

    def holding(
        self, data: Data, slot: int | None = None, may_change: bool = False, shape: Shape = ()
    ) -> Traced:
        """A root for this memory. Without a `slot`, the journal takes it for a constant.

        The `shape` is its own, with symbolic extents.
        """
        slot = self.journal.constant(data, may_change) if slot is None else slot
        is_permuted = False
        if type(data) is np.ndarray and not data.flags.c_contiguous:
            order = stride_order(data)
            is_permuted = order != tuple(range(data.ndim))
            if is_permuted and self.mesh is None:  # A placement names the user's dimensions.
                slot = self.journal.transposed(slot, order)
                shape = shape and tuple([shape[dim] for dim in order])
                root = self.holding(data.transpose(order), slot, may_change, shape)
                return permute(root, inverse(order))
        value = _new(self.array_type)
        value._type, value._recorder = type_of(shape or data.shape, data.dtype), self
        value._memory, value._slot = data, slot
        if is_permuted:
            value._is_permuted = True
        if self.journal.origins.get(slot, slot) not in self.journal.given:
            self._retained.add(value, data)
            if self._retained.are_too_many:
                self.segment.limit = 0
        if type(data) is np.ndarray and not data.flags.writeable:
            value._is_read_only = True
        if may_change and self.journal.refusal is None:
            self.journal.kept.append(value)
        return value

    def pending(self, node: int) -> Traced:
        """A root for the value of this step, which has yet to be computed."""
        value, segment = _new(self.array_type), self.segment
        value._type, value._recorder = segment.types[node], self
        value._segment, value._node = segment, node
        segment.pending.append(ref(value))
        return value

    def as_scalar_of(self, number: Any, dtype: DType) -> Any:
        """A replay converts a symbolic number as NumPy would. One that does not fit is a miss."""
        if type(number) is not Number:
            return np.array(number, dtype)[()]
        if np.dtype(number.__class__) == dtype and number.__class__ is not int:
            return number
        return self.journal.expressions.apply(dtype.type, number)

    def constant(self, number: Any, dtype: DType) -> Traced:
        typed = typed_op("constant", (), dtype)
        self.segment.scalars.append(self.as_scalar_of(number, dtype))
        return self.pending(self.segment.add(typed, self.site))

    def stating(self, placement: Placement | None, mesh: Mesh | None) -> Properties:
        """The properties of a step with this placement. The call's own mesh goes unnamed."""
        if mesh is not None and self.mesh is not None and mesh._world is not self.mesh._world:
            message = f"{mesh} and {self.mesh} cannot be in one call, as their comms differ"
            raise user_error(ValueError, message)
        if mesh is None or self.mesh is None or same_grid(mesh, self.mesh):
            return (("placement", placement),)
        self.has_other_meshes = True
        return ("placement", placement), ("mesh", mesh)
