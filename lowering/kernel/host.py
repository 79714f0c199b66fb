"""What this machine's CPU can do. The runtime reads it too, so it does not import xDSL."""

import os
from functools import cache

from llvmlite import binding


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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
