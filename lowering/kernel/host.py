"""What this machine's CPU can do. The runtime reads it too, so it does not import xDSL."""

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
