"""Records array operations, for one jitted call or for one thread's lazy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import DType, compiles
from ...dialects.support.errors import CompileError
from ...dialects.support.mesh import Mesh, Placement, same_grid
from ...runtime.aliases import read_only, same_bits
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import ShardedArray, gathered
from ...targets.shards import Array
from ..execution import switches
from ..execution.steps import Shape, TypedOp, Unsupported, pinned_type, typed_op
from ..locations import CallSite, user_error, user_location, user_site
from .builder import SegmentBuilder
from .errstate import errstate_token, reports_errors, warning_filters
from .flush import run_segment
from .footprints import repeats_elements
from .inputs import element_strides, span_of
from .journal import Place
from .loops import first_limit
from .memory import Loan, Memory, owner_of
from .tape import Tape
from .traced import Traced, is_traced
from .trips import Trip

PER_SHARD = "a per-shard function"
A_TRANSFORM = "a transform"
STRICT = "strict=True"
"""Some of the things that forbid graph breaks, as errors name them."""
ONLY_LOWERING = ("lower", A_TRANSFORM)


def no_gradient(reason: str) -> CompileError:
    advice = "give the function around it one with mw.custom_vjp, or use mw.stop_gradient"
    return CompileError(f"{reason} has no gradient; {advice}", user_location())


class Recorder(SegmentBuilder):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.memory = Memory(self)
        self.touches_elements = self.is_lazy
        """Whether single elements in memory are read and written at once."""
        self.checks_at_once = self.is_lazy
        """Whether the code may catch an exception, which must then not come late."""
        self.refusal: CompileError | None = None
        """Once there is one, the call fails, even if the user's code has caught it."""
        self.tapes: list[Tape] = []
        """Of the functions that are being differentiated, from the outermost."""
        self.trip: Trip | None = None
        """Of the loop that is being rolled. The segment is then that trip's."""
        self.materializations = 0
        """How often the elements of a value were asked for."""
        self._errstate: object = None
        self._filters: list[Any] = []
        """The last settings seen, if ops may be recorded under them."""
        self._finalizable: list[Callable[[], object]] = []

    def begin_op(self, site: CallSite) -> bool:
        """Break the graph here if it is time to. False means that NumPy must compute the op."""
        segment, current = self.segment, switches.current
        if len(segment.steps) >= segment.limit and self.forbids_breaks is None:
            if self._retained.are_too_many:
                self.flush("the memory that the trace keeps alive")
            elif current.bisects and current.flushes_before_next_op():
                self.flush("a switch")
            elif len(segment.steps) >= first_limit(current.max_length):
                if reason := self._loop_breaks.reason_to_break(segment, site, current.max_length):
                    self._run(reason)
                elif current.bisects:
                    segment.limit = 0
        elif len(segment.steps) >= segment.limit:
            segment.limit = 2 * len(segment.steps) + 1
        while self._finalizable and self._finalizable[-1]() is None:
            self._finalizable.pop()
        if self._finalizable and self.forbids_breaks is None and not self.must_record:
            return False
        if (token := errstate_token()) is not self._errstate or warning_filters() != self._filters:
            if self.forbids_breaks not in ONLY_LOWERING:
                if reports_errors(heeds_filters=self.forbids_breaks is None):
                    return self.must_record and not self.rehearses
            if self.forbids_breaks is None or not reports_errors():
                self._errstate, self._filters = token, list(warning_filters())
        return True

    def run_in_numpy_while(self, finalizable: Callable[[], object]) -> None:
        """For as long as this weak reference lives, no op waits to be computed."""
        self._finalizable.append(finalizable)
        self._errstate = None

    @property
    def must_record(self) -> bool:
        """Whether gradients or transforms need every op, so that none may fall back to NumPy."""
        return bool(self.tapes) or self.programs.is_altered

    @property
    def may_use_numpy(self) -> bool:
        """Whether an op that could be recorded may be left to NumPy, where that does better."""
        return self.mesh is None and self.forbids_breaks is None and not self.must_record

    @property
    def rehearses(self) -> bool:
        """Whether an op that must be recorded runs in NumPy too, as its error could be caught."""
        return self.must_record and self.checks_at_once and self.forbids_breaks is None

    # Values

    def copy(self, value: Traced) -> Traced:
        return self.pending(self.node(value))

    def by_reference(self, array: Any) -> Traced:
        """The array itself as a value of this recorder, for a view of it or a write to it."""
        if not isinstance(array, Traced):
            found = self.memory.find(array) if type(array) is np.ndarray else None
            if found is None:
                raise Unsupported
            return found
        root = array._root()
        if root._recorder is self:
            return array
        other = recorder_of(root)
        if self.is_lazy and other.is_lazy:
            other.flush("a use in another thread")
            root._recorder = self
            return array
        if self.is_lazy:
            raise Unsupported
        self.journal.refuse("it uses a lazy array, or a value of another call")
        value = self.memory.adopt(other.hand_over(array, "a use in a jitted function"))
        value._is_scalar = array._is_scalar
        return value

    def snapshot(self, array: Array) -> Traced:
        """A copy of the array as it is now. Each use gets a node, so aliasing alters no key."""
        if not compiles(array.dtype):
            raise Unsupported
        segment, key = self.segment, (id(owner_of(array)), array.shape, array.strides, array.dtype)
        known = segment.snapshots.get(key)
        if known is None or not same_bits(known, array):
            known = segment.snapshots[key] = array.copy("K")
        return self.plain_operand(known)

    def plain_operand(self, array: Array) -> Traced:
        """An array that nothing will change."""
        value = self.holding(array)
        value._root()._is_operand = True
        return value

    # Steps

    def node(self, value: Traced) -> int:
        """The step that has the value. An array in memory becomes an input, and a view is read."""
        segment = self.segment
        if value._segment is segment:
            return value._node
        if (base := value._base) is None:
            return self._enter(value)
        source = base._node if base._segment is segment else self.node(base)
        if value._read_from != (segment, source):
            value._node = value._index_map.read(segment, self.site, source, value._starts)
            value._read_from = (segment, source)
        return value._node

    def _enter(self, root: Traced) -> int:
        if root._recorder is not self:
            raise Unsupported
        if self.trip is not None:
            return self.trip.enter(root)
        if self.memory.follow_loans() and root._base is not None:
            return self.node(root)
        segment, data = self.segment, root._memory
        if data is None:
            assert root._error is not None
            raise root._error
        if data.shape != root._type.fixed.shape or data.dtype != root._type.dtype:
            raise Unsupported  # Code that was not watched has changed the array itself.
        if root._is_exposed():
            return self.node(self.snapshot(np.asarray(data)))
        held = mesh = None
        if isinstance(data, ShardedArray):
            held, mesh = data._placement, data.mesh
        shape, dtype, wanted = root._type.shape, root._type.dtype, root._placement
        slot, strides = root._slot, None
        is_run = self.forbids_breaks not in ONLY_LOWERING
        if self.mesh is None and is_run and self.journal.keeps_strides(slot):
            if (strides := element_strides(data)) is not None:
                slot, data = self.journal.derived(slot, span_of), span_of(data)
        stated = self.stating(held or wanted, mesh)
        extents = shape if strides is None else data.shape
        node = segment.add(typed_op("input", extents, dtype, stated), self.site)
        if not root._is_operand:
            segment.last_array = node
        segment.inputs.append(data)
        segment.input_names.append(root._name)
        segment.input_slots.append(slot)
        if strides is not None:
            segment.starts.append(strides)
            node = segment.add(typed_op("strided", shape, dtype), self.site, node)
        if held is not None and wanted not in (None, held):
            typed = typed_op("redistribute", shape, dtype, (("placement", wanted),))
            node = segment.add(typed, self.site, node)
        if root._is_visible:
            segment.visible.append(root)
        root._segment, root._node, root._entry = segment, node, node
        for tape in self.tapes:
            tape.entered(root, node)
        return node

    def record(
        self, name: str, operands: Sequence[Traced], shape: Shape, dtype: DType, **properties: Any
    ) -> Traced:
        typed = typed_op(name, shape, dtype, tuple(properties.items()))
        return self.pending(self.segment.add(typed, self.site, *map(self.node, operands)))

    def way_back(self, base: Traced, mesh: Mesh) -> TypedOp | None:
        """The step that takes a value from this mesh to that of the base, if they differ."""
        if same_grid(home := self.mesh_of(base), mesh):
            return None
        stated = self.stating(Placement.replicated(home), home)
        return typed_op("redistribute", base.shape, base.dtype, stated)

    def mesh_of(self, *values: Traced) -> Mesh:
        """That of the nearest placement before them, or else the call's own."""
        assert self.mesh is not None
        nodes = [self.node(self.by_reference(value)) for value in values]
        seen = set(nodes)
        for node in nodes if self.has_other_meshes else ():
            op, *operands = self.segment.steps[node]
            stated = dict(op.properties)
            if stated.get("placement") or "mesh" in stated:
                return stated.get("mesh", self.mesh)
            nodes += (operand for operand in operands if operand not in seen)
            seen.update(operands)
        return self.mesh

    def may_fail(self, result: Traced) -> None:
        """Note that the op just recorded checks its operands when it runs."""
        if self.trip is not None:
            self.trip.abandon("it has an op that may raise")
        self.segment.fallible.add(result._node)

    def check_now(self) -> None:
        """Raise the error of any op that is waiting for its check."""
        if self.segment.fallible and self.forbids_breaks is None:
            self.flush("an op that may fail, before code that could tell")
        elif self.segment.has_loops and self.forbids_breaks is None:
            self.flush(None)  # It may be interrupted.

    def check_at_once(self) -> None:
        self.check_now()
        self.checks_at_once = True

    def write(self, target: Traced, value: Traced) -> None:
        """Overwrite an array of this recorder with a value of its shape and dtype."""
        self.memory.follow_loans()
        root = target._root()
        if target._is_read_only or root._is_locked():
            raise ValueError("assignment destination is read-only")
        if target._is_scalar or root._is_exposed():
            raise Unsupported
        if not target._type.size:
            return
        if self.trip is not None and not self.memory.is_alone(root):
            self.trip.abandon("it writes an array that overlaps another")
        if root._is_visible and not root._is_checked:
            self.memory.resolve_aliases()
            root = target._root()
            if type(root._memory) is np.ndarray and repeats_elements(root._memory):
                raise Unsupported
            self.memory.untangle(root)
            root = target._root()
            if root._is_read_only:
                raise ValueError("assignment destination is read-only")
        if root._is_shared:
            self.refuse_break("a write to overlapping arrays")
            self.refuse_loss("a write to overlapping arrays", [value])
        segment, node, old = self.segment, self.node(value), self.node(root)
        while (base := target._base) is not None:
            read_base = partial(self.node, base)
            node = target._index_map.write(segment, self.site, read_base, node, target._starts)
            target = base
        if old == root._entry:
            segment.pending.append(ref(root))
        segment.writes.append((len(segment.steps), ref(root), old, node))
        root._node = node
        if root._is_shared:
            self.flush("a write to overlapping arrays")

    # Graph breaks

    def refuse_break(self, reason: str) -> None:
        if self.trip is not None:
            self.trip.abandon(f"{reason} would break the graph")
        if self.forbids_breaks is not None:
            needs = f"{self.forbids_breaks} needs the whole call to be"
            error = CompileError(f"{reason} cannot be compiled, and {needs}", user_location())
            raise self.refusing(error)

    def refuse_break_for_values(self, reason: str) -> None:
        """A small array may be traced only because it holds a symbolic number.

        That is so only once an earlier call has passed, and the next has plain numbers again.
        """
        if self.forbids_breaks == STRICT and self.journal.expressions.has_made_arrays:
            self.journal.refuse(f"{reason} needs the values of its numbers")
        else:
            self.refuse_break(reason)

    def refusing(self, error: CompileError) -> CompileError:
        """Note an error that is about to be raised. The call fails even if the user catches it."""
        self.refusal = self.refusal or error
        return error

    def varies(self, values: Iterable[Any]) -> bool:
        """Whether a gradient could pass through one of them."""
        for value in values if self.tapes else ():
            value: Any = self.memory.find(value) if type(value) is np.ndarray else value
            if is_traced(value) and any(tape.origin(value) is not None for tape in self.tapes):
                return True
        return False

    def refuse_loss(self, reason: str, values: Iterable[Any]) -> None:
        """Raise if a gradient would be lost, as the values are about to be used unrecorded."""
        if self.varies(values):
            if self.trip is not None:
                self.refuse_break(reason)
            raise self.refusing(no_gradient(reason))

    def flush(self, reason: str | None) -> None:
        """Compute the values that are still referenced. No reason means the end of the call."""
        self._loop_breaks.forget()
        self._run(reason)

    def graph_break(self, reason: str) -> None:
        self.refuse_break(reason)
        self.flush(reason)

    def _run(self, reason: str | None) -> None:
        if self.trip is not None:
            self.trip.abandon(f"{reason} would break the graph")
        with RECORDING_LOCK:
            if not self.segment.steps:
                return
            if (code := self._input_checks.first_suspect()) is not None:
                self.refuse_break(f"a change to an array, by {code} or a later call,")
            urgency = "optional"
            if self.mesh is not None or self.forbids_breaks is not None:
                urgency = "required"
            elif reason is None and not self.effort.segments:
                urgency = "wanted"  # A function that is jitted is meant to be called again.
            try:
                has_run = run_segment(self, self.tapes, urgency)
            except CompileError as error:
                raise error if self.is_lazy else self.refusing(error)  # noqa: B904
            self.memory.prune()
            if has_run and reason is not None:
                self.programs.stats._flushes[reason, user_location()] += 1

    def settle(self, reason: str, is_given_arrays: bool = False) -> None:
        """Bring the arrays that others can see up to date, before unwatched code runs.

        A call that forbids graph breaks goes on if that code is given no array and can miss no
        write. It is refused at its end if an array that it had read has changed.
        """
        self._errstate = None  # That code may change the filters of `warnings`.
        visible = self.segment.visible
        if visible and self.forbids_breaks is None:
            self.flush(reason)
        elif visible and (is_given_arrays or not all(root._is_in_memory() for root in visible)):
            self.refuse_break(reason)
        elif self.forbids_breaks not in ONLY_LOWERING:
            self._input_checks.add(visible, reason)

    def count_fallback(self, reason: str) -> None:
        self.programs.stats._fallbacks[reason, user_location()] += 1

    def _memory_of(self, root: Traced, reason: str) -> Array:
        self.materializations += 1
        if not root._is_in_memory():
            self.flush(reason)
        if root._error is not None:
            raise root._error
        return gathered(root._memory)

    def in_memory(self, value: Traced) -> Array | None:
        """The elements, if they need neither computing nor gathering."""
        root = value._root()
        self.materializations += 1
        is_there = type(root._memory) is np.ndarray and root._is_in_memory()
        is_there = is_there and (self.trip is None or self.trip.may_read(root))
        return value._within(root._memory) if is_there else None  # pyright: ignore[reportArgumentType]

    def static_elements(self, value: Traced) -> Array | None:
        """The elements of a static array, with no graph break. A replay compares them."""
        root, journal = value._root(), self.journal
        slot = journal.origins.get(root._slot, root._slot)
        if not root._is_static or slot in journal.written:
            return None
        if (memory := self.in_memory(value)) is not None:
            journal.static.add(slot)
            Place.of(value)  # It pins the view's extents and offsets.
            pinned_type(root._type)
        return memory

    def materialize(self, value: Traced, reason: str) -> Array:
        """Compute the elements, for reading at once. A sharded value stays on its ranks."""
        with RECORDING_LOCK:
            if (memory := self.static_elements(value)) is not None:
                return memory
            self.refuse_break_for_values(reason)
            self.journal.refuse(f"it depends on values, through {reason}")
            return value._within(self._memory_of(value._root(), reason))

    def hand_over(self, value: Traced, reason: str) -> Array:
        """The array's own memory, for NumPy to read, write or keep.

        A jitted call watches what its code does with that later. A lazy array gives a `Loan`.
        """
        with RECORDING_LOCK:
            self.refuse_break_for_values(reason)
            self.journal.refuse(f"it depends on values, through {reason}")
            root = value._root()
            self.flush(reason)
            if isinstance(sharded := root._memory, ShardedArray):
                if root._is_visible:
                    return value._within(sharded._lend())
                root._memory = self._memory_of(root, reason)
                if self.mesh is not None and same_grid(sharded.mesh, self.mesh):
                    root._placement = root._placement or sharded._placement
            memory, is_lent = self._memory_of(root, reason), type(value._original) is ShardedArray
            if not (root._is_visible or self.is_lazy):
                self.memory.publish(root)
            if self.is_lazy and not memory.dtype.hasobject:
                loan = (root._exposure and root._exposure()) or Loan(memory)
                root._is_visible, root._exposure, memory = True, ref(loan), loan.array()
            elif value._original is not None and not is_lent:
                return value._original
            array = value._within(memory)
            if value._is_read_only and value is not root:
                array = read_only(array)
            if not (self.is_lazy or is_lent):
                self.memory.name(value, array)
            return array


def recorder_of(value: Traced) -> Recorder:
    recorder = value._root()._recorder
    assert isinstance(recorder, Recorder)
    return recorder


class Stepping:
    """For recording steps that have no NumPy to fall back to."""

    def __init__(self, recorder: Recorder, what: str) -> None:
        self._recorder, self._what = recorder, what

    def __enter__(self) -> None:
        RECORDING_LOCK.acquire()
        self._recorder.site = user_site()

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._recorder.site = None
        RECORDING_LOCK.release()
        if kind is Unsupported:
            message = f"{self._what}: only arrays of numbers can be placed"
            raise user_error(TypeError, message) from None
