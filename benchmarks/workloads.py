"""Twelve programs in plain NumPy, with the arguments that they are measured on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def bias_gelu(x, b):
    return gelu(x + b)


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def layer_norm(x, g, b):
    mean = np.mean(x, axis=-1, keepdims=True)
    return g * (x - mean) / np.sqrt(np.var(x, axis=-1, keepdims=True) + 1e-5) + b


def haversine(lat1, lon1, lat2, lon2):
    north, east = np.sin((lat2 - lat1) / 2), np.sin((lon2 - lon1) / 2)
    h = north**2 + np.cos(lat1) * np.cos(lat2) * east**2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


def jacobi(a):
    for _ in range(2):
        a = 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
    return a


def distances(x, y):
    return np.sqrt(np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1))


def adam(p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - 1e-3 * m / (np.sqrt(v) + 1e-8), m, v


def standardize(x):
    return (x - np.mean(x, axis=0)) / np.std(x, axis=0)


def attention(q, k, v):
    return softmax(q @ np.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5) @ v


def mlp(x, w1, b1, w2, b2):
    return gelu(x @ w1 + b1) @ w2 + b2


def block(x, g, b, wqkv, wo, w1, b1, w2, b2):
    heads = (layer_norm(x, g, b) @ wqkv).reshape(x.shape[0], 3, 12, -1).transpose(1, 2, 0, 3)
    x = x + attention(heads[0], heads[1], heads[2]).transpose(1, 0, 2).reshape(x.shape) @ wo
    return x + mlp(layer_norm(x, g, b), w1, b1, w2, b2)


def tiny(x, y):
    return np.exp(-x * x) * y + np.maximum(x, y)


class Workload(NamedTuple):
    function: Callable
    data: list[tuple[int, ...]]
    """The shapes of the first arguments, which are uniform in [0.1, 1.1)."""
    weights: tuple[tuple[int, ...], ...] = ()
    """The shapes of the others, which are normal with deviation 0.02."""
    dtype: str = "float32"

    def arguments(self):
        rng = np.random.default_rng(0)
        arrays = [rng.uniform(0.1, 1.1, shape) for shape in self.data]
        arrays += [rng.normal(0, 0.02, shape) for shape in self.weights]
        return [array.astype(self.dtype) for array in arrays]


MLP = ((768, 3072), (3072,), (3072, 768), (768,))
WORKLOADS = {
    "bias_gelu": Workload(bias_gelu, [(4096, 1024), (1024,)]),
    "softmax": Workload(softmax, [(4096, 1024)]),
    "layer_norm": Workload(layer_norm, [(4096, 1024), (1024,), (1024,)]),
    "haversine": Workload(haversine, [(1_000_000,)] * 4, dtype="float64"),
    "jacobi": Workload(jacobi, [(2048, 2048)], dtype="float64"),
    "distances": Workload(distances, [(1024, 16)] * 2),
    "adam": Workload(adam, [(4_000_000,)] * 4),
    "standardize": Workload(standardize, [(8192, 512)]),
    "attention": Workload(attention, [(12, 512, 64)] * 3),
    "mlp": Workload(mlp, [(256, 768)], MLP),
    "block": Workload(block, [(256, 768), (768,), (768,)], ((768, 2304), (768, 768), *MLP)),
    "tiny": Workload(tiny, [(64,)] * 2),
}
