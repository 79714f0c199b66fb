"""One call of a jitted function whose body runs."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from ...dialects.support.dtypes import compiles
from ...dialects.support.errors import CompileError
from ...dialects.support.mesh import same_grid
from ...runtime.sharded import ShardedArray, lending
from ..capture.calls import CallWatcher
from ..capture.changes import Changes
from ..execution.job import Job
from ..execution.steps import Structure, nodes_named
from ..execution.symbolic import pinned
from ..locations import user_error
from ..numpy.active import state
from ..numpy.placements import checked_placement
from ..numpy.values import is_array
from ..recording.errstate import errstate_token
from ..recording.flush import abandon
from ..recording.journal import Refusal
from ..recording.recorder import Recorder
from ..recording.segment import live_roots
from ..recording.traced import Traced, is_traced
from ..trees import TreeMap, leaves_of
from .mesh_results import MeshResults, placed_copy
from .recipe import Unrepeatable
from .replay import Replay


class Body(NamedTuple):
    call: Callable[[], Any]
    placements: Callable[[Any], Any]
    """Those of a result."""


class LoweredCall(NamedTuple):
    job: Job
    arguments: range
    """Their nodes."""
    inputs: list[Any]
    """The array arguments, and then the arrays that were captured."""
    result: Any
    """Its traced leaves are the job's first outputs."""
    written: list[int]
    """For each further output, the input that it replaces, or -1."""


class RecordedCall:
    """Runs the body under a recorder and a watcher, and makes a `Replay` of it if that is safe."""

    def __init__(
        self,
        recorder: Recorder,
        arguments: tuple[Any, ...],
        package: str,
        changes: Changes | None = None,
    ) -> None:
        self.recorder, self.watcher = recorder, CallWatcher(recorder, arguments, package, changes)
        self.tree = TreeMap(self._argument)
        """Gives the arguments' arrays their names and placements."""
        self.refusal: Refusal | None = None
        """Why it cannot be replayed, once it has run."""
        self._values: list[Traced] = []
        self._mesh = recorder.mesh
        found = (self.watcher.guards.objects[at] for at in self.watcher.guards.slots)
        sharded = next((array for array in found if type(array) is ShardedArray), None)
        if recorder.mesh is None and sharded is not None:
            recorder.mesh = sharded.mesh
        if recorder.mesh is not None and recorder.mesh._world is not None:
            self._keep_to_scalars()

    def _keep_to_scalars(self) -> None:
        """MPI ranks must record the same steps, whichever of their numbers are symbolic."""
        expressions = self.recorder.journal.expressions
        expressions.makes_arrays = expressions.takes_sizes = False
        for extent in chain.from_iterable(self.watcher.guards.shapes.values()):
            pinned(extent)

    def _argument(self, leaf: Any, text: str | None, path: str) -> Any:
        recorder, watcher = self.recorder, self.watcher
        mesh, position = recorder.mesh, watcher.guards.positions.get(id(leaf))
        if not is_array(leaf):
            return leaf
        if type(leaf) is ShardedArray and self._mesh and not same_grid(leaf.mesh, self._mesh):
            message = (
                f"{path} lies on {leaf.mesh}, but the call runs on {mesh}; "
                "move it with mw.distribute, or leave out mesh= to let arguments bring their own"
            )
            raise user_error(ValueError, message)
        placement = None
        if text is not None and mesh is not None:
            placement = checked_placement(text, mesh, leaf.ndim, path)
        if is_traced(leaf):
            leaf = value = recorder.by_reference(leaf)
        elif position is None or leaf.dtype.hasobject:
            value = watcher.see(leaf)
        else:
            value = watcher.known_as(leaf)
            if value is None:
                value = watcher.given(leaf, position)
            elif value._placement != placement or recorder.forbids_breaks == "lower":
                # One array that is given twice is two inputs.
                leaf = value = watcher.given(leaf, position)
        if is_traced(value):
            value._root()._name, value._root()._placement = path, placement
            self._values.append(value)
        return leaf

    def _each_escaping(self, result: Any, change: Callable[[Traced], Any]) -> Any:
        def change_if_ours(value: Traced) -> Any:
            return change(value) if value._root()._recorder is self.recorder else value

        self.watcher.escapes.replace_stored(change_if_ours)
        return self.watcher.escapes.replaced(result, change_if_ours)

    def _plain(self, value: Traced) -> Any:
        if value._original is not None and not value._is_scalar:
            return value._original
        if value._root()._error is not None:
            return value
        if isinstance(value._memory, ShardedArray):
            return value._memory
        return value._as_numpy_gives(self.recorder.hand_over(value, "the end of the call"))

    def _end(self) -> None:
        self.recorder.forbids_breaks = self.recorder.refusal = None
        # Without this cycle, the call's arrays are freed at once and not by the collector.
        self.tree = TreeMap(lambda leaf, _, __: leaf)
        self.recorder.journal.refuse("it has ended")

    def _recorded(self, function: Callable[[], Any]) -> Any:
        """An interrupt may come at any point, so no call of ours restores the thread's state."""
        outer = state.recorder, state.watcher, lending.loans
        try:
            state.recorder, state.watcher, lending.loans = self.recorder, self.watcher, []
            result = function()
        finally:
            state.recorder, state.watcher, lending.loans = outer
        if self.recorder.refusal is not None:
            raise self.recorder.refusal
        return result

    def _call(self, body: Body, on_mesh: MeshResults) -> Any:
        recorder, errstate = self.recorder, errstate_token()
        result = body.call()
        if errstate_token() is not errstate:
            recorder.journal.refuse("it changes NumPy's error state")
        self.watcher.write_back(self.tree)
        if recorder.mesh is None:
            # A selection by a mask is computed when it is first asked for its root.
            return self._each_escaping(result, lambda value: value)
        results = TreeMap(on_mesh.result)
        result = results(result, body.placements(result), "the result")
        self.watcher.note_copies(results)
        return self._each_escaping(result, on_mesh.stored)

    def run(self, body: Body) -> tuple[Any, Replay | None]:
        recorder, on_mesh = self.recorder, MeshResults(self.watcher)
        try:
            result = self._recorded(partial(self._call, body, on_mesh))
            on_mesh.release()
            recorder.flush(None)
        except BaseException as error:
            self._fail(error)
            raise
        on_mesh.link()
        replay = self._replay(result)
        self.refusal = recorder.journal.refusal
        self._end()
        return self._each_escaping(result, self._plain), replay

    def _fail(self, error: BaseException) -> None:
        """What the call wrote before it failed reaches the caller, as in NumPy."""
        recorder = self.recorder
        for container in self.tree.write_back():
            self.watcher.escapes.add(container)
        recorder.segment.repair()
        recorder.site = None
        self._end()
        # Without the last ops, an interrupt looks as if it had come a little earlier.
        is_droppable = (
            isinstance(error, KeyboardInterrupt) and not recorder.segment.has_side_effects
        )
        try:
            if isinstance(error, CompileError):
                abandon(recorder, live_roots(recorder.segment), error)
            elif is_droppable:
                dropped = RuntimeError("the call that made this array was interrupted")
                abandon(recorder, live_roots(recorder.segment), dropped)
            self._each_escaping(error, lambda value: value)
            recorder.flush(None)
        finally:
            self._each_escaping(error, self._plain)

    def _replay(self, result: Any) -> Replay | None:
        journal = self.recorder.journal
        try:
            replay = None if journal.refusal else Replay(self.watcher, result)
        except Unrepeatable as what:
            journal.refuse(str(what))
            return None
        return None if journal.refusal else replay

    def loss(self) -> float:
        """The nanoseconds that recording has taken, if compiled code can save less. Otherwise 0."""
        recorder = self.recorder
        cost = recorder.effort.nanoseconds(self.watcher.operations)
        if recorder.mesh is not None or cost < recorder.effort.work:
            return 0
        return math.inf if recorder.touches_elements else cost

    def lower(self, body: Body) -> LoweredCall:
        """The whole call as one job. Nothing is computed."""
        recorder, segment = self.recorder, self.recorder.segment

        def record() -> tuple[Any, ...]:
            for value in self._values:
                if compiles(value.dtype):
                    recorder.node(value._root())
            arguments, result = range(len(segment.steps)), body.call()
            copies = TreeMap(partial(placed_copy, self.watcher))
            result = copies(result, body.placements(result), "the result")
            outputs = list(filter(is_traced, leaves_of(result)))
            if unsupported := [value.dtype for value in outputs if not compiles(value.dtype)]:
                recorder.refuse_break(f"a result of dtype {unsupported[0]}")
            written = [root for root in live_roots(segment) if root._is_visible]
            return arguments, result, written, tuple(map(recorder.node, (*outputs, *written)))

        try:
            arguments, result, written, nodes = self._recorded(record)
            options = (recorder.mesh, recorder.fastmath, tuple(sorted(segment.fallible)))
            structure = Structure(tuple(segment.steps), nodes, (-1,) * len(nodes), *options)
            kept = structure.needed() | {*arguments}
            entries = nodes_named(segment.steps, "input")
            inputs = {node: data for node, data in zip(entries, segment.inputs) if node in kept}
            homes = [list(inputs).index(r._entry) if r._entry in inputs else -1 for r in written]
            job = Job(structure, segment)
            return LoweredCall(job, arguments, [*inputs.values()], result, homes)
        finally:
            error = CompileError("this array was only lowered, and so has no value")
            abandon(recorder, live_roots(recorder.segment), error)
            self._end()
