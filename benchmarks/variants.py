"""Programs of the same kinds as the workloads, in other shapes, dtypes and spellings."""

import numpy as np
import peers
from workloads import (
    Workload,
    attention,
    bias_gelu,
    distances,
    haversine,
    jacobi,
    layer_norm,
    mlp,
    softmax,
    standardize,
)


def log_softmax(x):
    shifted = x - x.max(1)[:, None]
    return shifted - np.log(np.exp(shifted).sum(1))[:, None]


def column_softmax(x):
    e = np.exp(x - x.max(0))
    return e / e.sum(0)


def rms_norm(x, g):
    return x * (np.mean(x**2, -1, keepdims=True) + 1e-6) ** -0.5 * g


def moments(x):
    return x.mean(), x.std(), x.max()


def symmetrise(x):
    return (x + x.T) / 2


def periodic(u):
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return u + 0.1 * (around - 4 * u)


def blur3d(u):
    u = u[2:] + 2 * u[1:-1] + u[:-2]
    u = u[:, 2:] + 2 * u[:, 1:-1] + u[:, :-2]
    return (u[:, :, 2:] + 2 * u[:, :, 1:-1] + u[:, :, :-2]) / 64


def unit_vectors(x):
    return x / np.sqrt((x * x).sum(1, keepdims=True))


def nearest(x, centres):
    return ((x[:, None] - centres) ** 2).sum(-1).argmin(1)


def power_law(x, y):
    return np.log1p(x**y) * np.tan(y)


def batched(a, b):
    return np.maximum(a @ b, 0)


def product(a, b):
    return a @ b


def linear(x, w, b):
    return np.tanh(x @ w.T + b)


def gram(x):
    return x.T @ x


F64 = {"dtype": "float64"}
VARIANTS = {
    "bias_gelu_odd": Workload(bias_gelu, [(3001, 777), (777,)], **F64),
    "softmax_short": Workload(softmax, [(300_000, 10)]),
    "softmax_long": Workload(softmax, [(64, 50_257)]),
    "log_softmax": Workload(log_softmax, [(2000, 1001)], **F64),
    "column_softmax": Workload(column_softmax, [(2000, 2000)]),
    "layer_norm_odd": Workload(layer_norm, [(8, 1000, 501), (501,), (501,)]),
    "rms_norm": Workload(rms_norm, [(16_384, 128), (128,)]),
    "haversine_f32": Workload(haversine, [(1000, 1), (1000, 1), (2000,), (2000,)]),
    "power_law": Workload(power_law, [(1_000_000,)] * 2, **F64),
    "jacobi_odd": Workload(jacobi, [(1501, 3001)]),
    "periodic": Workload(periodic, [(2000, 2000)]),
    "blur3d": Workload(blur3d, [(160, 160, 160)]),
    "distances_3d": Workload(distances, [(2000, 3), (1500, 3)], **F64),
    "distances_wide": Workload(distances, [(500, 256), (500, 256)]),
    "nearest": Workload(nearest, [(100_000, 8), (16, 8)], **F64),
    "unit_vectors": Workload(unit_vectors, [(1_000_000, 3)]),
    "standardize_tall": Workload(standardize, [(200_000, 20)], **F64),
    "moments": Workload(moments, [(8_000_000,)]),
    "symmetrise": Workload(symmetrise, [(2048, 2048)]),
    "attention_odd": Workload(attention, [(2, 8, 301, 40)] * 3, **F64),
    "attention_long": Workload(attention, [(2048, 128)] * 3),
    "mlp_narrow": Workload(mlp, [(20_000, 64)], ((64, 256), (256,), (256, 10), (10,))),
    "mlp_few_rows": Workload(mlp, [(8, 768)], ((768, 3072), (3072,), (3072, 768), (768,))),
    "linear": Workload(linear, [(500, 1000)], ((1000, 1000), (1000,))),
    "batched": Workload(batched, [(4000, 16, 16)] * 2),
    "product": Workload(product, [(2000, 2000)] * 2, **F64),
    "gram": Workload(gram, [(20_000, 200)]),
}

if __name__ == "__main__":
    peers.main(VARIANTS)
