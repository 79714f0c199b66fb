"""Meshwright compiles NumPy programs to native code that runs across a mesh of ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dialects.dist.builder import DistBuilder
    from .dialects.support.errors import CompileError
    from .frontend.annotations import redistribute, shard
    from .frontend.collectives import Collectives
    from .frontend.files import load, save
    from .frontend.grad import custom_vjp, grad, recompute, stop_gradient, value_and_grad, vjp
    from .frontend.jit import jit
    from .frontend.lazy import lazy, tracing
    from .frontend.per_shard import per_shard
    from .frontend.plans.language import ChunkProgram
    from .frontend.plans.plan import Plan
    from .frontend.strategies import data_parallel, fsdp, tensor_parallel
    from .frontend.traces import Trace, find_nan
    from .frontend.transforms.executors import Executor
    from .frontend.transforms.substitution import Substitution
    from .frontend.vectorize import vectorize
    from .runtime.meshes import Mesh
    from .runtime.profile import profile
    from .runtime.sharded import ShardedArray, distribute, from_shard

__all__ = [
    "ChunkProgram",
    "Collectives",
    "CompileError",
    "DistBuilder",
    "Executor",
    "Mesh",
    "Plan",
    "ShardedArray",
    "Substitution",
    "Trace",
    "custom_vjp",
    "data_parallel",
    "distribute",
    "find_nan",
    "from_shard",
    "fsdp",
    "grad",
    "jit",
    "lazy",
    "load",
    "per_shard",
    "profile",
    "recompute",
    "redistribute",
    "save",
    "shard",
    "stop_gradient",
    "tensor_parallel",
    "tracing",
    "value_and_grad",
    "vectorize",
    "vjp",
]

_HOMES = {
    "CompileError": ".dialects.support.errors",
    "DistBuilder": ".dialects.dist.builder",
    "Mesh": ".runtime.meshes",
    "Collectives": ".frontend.collectives",
    "load": ".frontend.files",
    "save": ".frontend.files",
    "profile": ".runtime.profile",
    "from_shard": ".runtime.sharded",
    "ShardedArray": ".runtime.sharded",
    "distribute": ".runtime.sharded",
    "grad": ".frontend.grad",
    "value_and_grad": ".frontend.grad",
    "vjp": ".frontend.grad",
    "custom_vjp": ".frontend.grad",
    "recompute": ".frontend.grad",
    "stop_gradient": ".frontend.grad",
    "data_parallel": ".frontend.strategies",
    "fsdp": ".frontend.strategies",
    "tensor_parallel": ".frontend.strategies",
    "Trace": ".frontend.traces",
    "find_nan": ".frontend.traces",
    "Substitution": ".frontend.transforms.substitution",
    "Executor": ".frontend.transforms.executors",
    "ChunkProgram": ".frontend.plans.language",
    "Plan": ".frontend.plans.plan",
    "jit": ".frontend.jit",
    "lazy": ".frontend.lazy",
    "per_shard": ".frontend.per_shard",
    "redistribute": ".frontend.annotations",
    "shard": ".frontend.annotations",
    "tracing": ".frontend.lazy",
    "vectorize": ".frontend.vectorize",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .runtime.collector import collector_paused
    from .runtime.platforms import check_platform

    check_platform()
    with collector_paused():
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
