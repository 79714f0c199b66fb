"""Runs a chunk program on threads, and works out in NumPy what it should give."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.ir import Block, Region

from ...dialects.chunk.builder import add_launch
from ...dialects.chunk.ops import ProgramOp
from ...dialects.dist.ops import SIGNATURE, MeshOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import DType
from ...dialects.support.mesh import Mesh, Placement
from ...dialects.support.shaped import BufferType, Distributed, DistTensorType, DTypeAttr, Shaped
from ...lowering.chunk.library import MOST_BUILT_RANKS
from ...lowering.chunk.prove import Proof
from ...runtime.compiler import compile_module
from ...runtime.executable import Executable
from ...targets.interpreter.collectives import stated_outputs
from ...targets.shards import Array


def chunk_counts(program: ProgramOp) -> tuple[int, int]:
    """Of the input and the output, which must be alike on all ranks."""
    counts = {(len(rank.lengths("i")), len(rank.lengths("o"))) for rank in program.ranks}
    if len(counts) > 1 or 0 in min(counts) or len(program.ranks) > MOST_BUILT_RANKS:
        raise refuse(
            program,
            f"to run here, a plan needs at most {MOST_BUILT_RANKS} ranks, all with the same "
            "numbers of input and output chunks, and at least one of each",
        )
    return counts.pop()


def _module(original: ProgramOp, length: int, dtype: DType) -> ModuleOp:
    program, mesh = original.clone(), Mesh(len(original.ranks))
    program.sym_name, program.dtype = StringAttr("plan"), DTypeAttr(dtype)
    program.set_chunk_length(length)
    local = [Shaped((1, count * length), dtype) for count in chunk_counts(program)]
    tensors = (Shaped((mesh.size, row.shape[1]), dtype) for row in local)
    whole = [DistTensorType(Distributed(tensor, "mesh", Placement((0,)))) for tensor in tensors]
    block = Block(arg_types=[BufferType(local[0])])
    build = KernelBuilder(block, program.location)
    add_launch(build, program, (block.args[0], output := build.alloc(*local[1])), "mesh", (0,))
    build.create(func.ReturnOp, (output,))
    function = func.FuncOp("main", (block.arg_types, [output.type]), Region(block))
    function.attributes[SIGNATURE] = FunctionType.from_lists(whole[:1], whole[1:])
    return ModuleOp([MeshOp.of("mesh", mesh), program, function])


def run_program(program: ProgramOp, proof: Proof, inputs: Array) -> Array:
    """Inputs and outputs have a row for each rank. Chunks that nothing writes are zero."""
    (count, outputs), ranks = chunk_counts(program), len(program.ranks)
    if inputs.ndim != 2 or len(inputs) != ranks or inputs.shape[1] % count:
        raise ValueError(
            f"expected {ranks} rows, each a multiple of {count} elements long, not {inputs.shape}"
        )
    module = _module(program, length := inputs.shape[1] // count, inputs.dtype)
    (result,) = Executable(compile_module(module, level="chunk")).run_gathered([inputs], {})
    assert proof.values is not None
    for rank, index in np.ndindex(ranks, outputs):
        if proof.schedule.address(rank, "o", index) not in proof.values.held:
            result[rank, index * length : (index + 1) * length] = 0
    return result


def in_numpy(program: ProgramOp, inputs: Array, senders: Sequence[int]) -> Array:
    """The expected output, masked where none is stated. `senders` are those of a `sendrecv`."""
    if program.collective.data == "sendrecv":
        return inputs[list(senders)]
    count, outputs = chunk_counts(program)
    chunks = [np.split(row, count) for row in inputs]
    shape = (len(inputs), outputs, inputs.shape[1] // count)
    expected = np.ma.array(np.zeros(shape, inputs.dtype), mask=True)
    for rank in range(len(inputs)):
        for index, chunk in stated_outputs(program, rank, chunks).items():
            expected[rank, index] = chunk
    return expected.reshape(len(inputs), -1)
