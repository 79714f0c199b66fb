"""What this machine's CPU can do. The runtime reads it too, so it does not import xDSL."""

import math
import os
from functools import cache

from llvmlite import binding

from .cgroups import cpu_quotas


@cache
def host_features() -> binding.FeatureMap:
    try:
        return binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on some systems.
        return binding.FeatureMap()


def host_vector_bits() -> int:
    features = host_features()
    return 512 if features.get("avx512bw") else 256 if features.get("avx2") else 128


def host_is_arm() -> bool:
    return binding.get_process_triple().startswith(("aarch64", "arm64"))


def host_has_fma() -> bool:
    return host_is_arm() or bool(host_features().get("fma"))


def usable_cores() -> int:
    """The CPUs that the process may run on, or fewer if it has a quota of their time."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, cpu_quotas().values())])
