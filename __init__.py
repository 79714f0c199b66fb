"""Meshwright compiles NumPy programs to native code that runs across a mesh of ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dialects.dist.builder import DistBuilder as DistBuilder
    from .dialects.support.errors import CompileError as CompileError
    from .frontend.annotations import redistribute as redistribute
    from .frontend.annotations import shard as shard
    from .frontend.collectives import Collectives as Collectives
    from .frontend.files import load as load
    from .frontend.files import save as save
    from .frontend.grad import custom_vjp as custom_vjp
    from .frontend.grad import grad as grad
    from .frontend.grad import recompute as recompute
    from .frontend.grad import stop_gradient as stop_gradient
    from .frontend.grad import value_and_grad as value_and_grad
    from .frontend.grad import vjp as vjp
    from .frontend.jit import jit as jit
    from .frontend.lazy import lazy as lazy
    from .frontend.lazy import tracing as tracing
    from .frontend.per_shard import per_shard as per_shard
    from .frontend.plans.language import ChunkProgram as ChunkProgram
    from .frontend.plans.plan import Plan as Plan
    from .frontend.strategies import data_parallel as data_parallel
    from .frontend.strategies import fsdp as fsdp
    from .frontend.strategies import tensor_parallel as tensor_parallel
    from .frontend.traces import Trace as Trace
    from .frontend.traces import find_nan as find_nan
    from .frontend.transforms.executors import Executor as Executor
    from .frontend.transforms.substitution import Substitution as Substitution
    from .frontend.vectorize import vectorize as vectorize
    from .runtime.meshes import Mesh as Mesh
    from .runtime.profile import profile as profile
    from .runtime.sharded import ShardedArray as ShardedArray
    from .runtime.sharded import distribute as distribute
    from .runtime.sharded import from_shard as from_shard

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
if not TYPE_CHECKING:  # Type checkers read only literal lists, and go by the imports above.
    __all__ = sorted(_MODULES)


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
    return sorted(_MODULES)
