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

_NAMES_BY_MODULE = {
    ".dialects.dist.builder": "DistBuilder",
    ".dialects.support.errors": "CompileError",
    ".frontend.annotations": "redistribute shard",
    ".frontend.collectives": "Collectives",
    ".frontend.files": "load save",
    ".frontend.grad": "custom_vjp grad recompute stop_gradient value_and_grad vjp",
    ".frontend.jit": "jit",
    ".frontend.lazy": "lazy tracing",
    ".frontend.per_shard": "per_shard",
    ".frontend.plans.language": "ChunkProgram",
    ".frontend.plans.plan": "Plan",
    ".frontend.strategies": "data_parallel fsdp tensor_parallel",
    ".frontend.traces": "Trace find_nan",
    ".frontend.transforms.executors": "Executor",
    ".frontend.transforms.substitution": "Substitution",
    ".frontend.vectorize": "vectorize",
    ".runtime.meshes": "Mesh",
    ".runtime.profile": "profile",
    ".runtime.sharded": "ShardedArray distribute from_shard",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .runtime.collector import collector_paused
    from .runtime.platforms import check_platform

    check_platform()
    with collector_paused():
        value = globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
