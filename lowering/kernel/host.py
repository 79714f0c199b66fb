"""The vector width of this machine."""

from functools import cache


@cache
def host_vector_bits() -> int:
    from llvmlite import binding

    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on some systems.
        return 128
    return 512 if features.get("avx512bw") else 256 if features.get("avx2") else 128
