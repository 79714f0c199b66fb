"""How long a 48-layer transformer takes from its NumPy code down to `coll`, on ever larger meshes.

Nothing runs, and the arguments take no memory. The time includes recording.
"""

import gc
import re
import statistics
import time
from collections import Counter

import numpy as np

import meshwright as mw

LAYERS, BATCH, TOKENS, HEADS, HEAD_WIDTH = 48, 1024, 512, 128, 64
WIDTH = HEADS * HEAD_WIDTH
ROUNDS = 3

SHAPES = {
    **dict.fromkeys("qkvo", (WIDTH, WIDTH)),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
    **dict.fromkeys(("gain1", "gain2"), (WIDTH,)),
}
SPLIT_DIMENSIONS = {"q": 1, "k": 1, "v": 1, "o": 0, "up": 1, "down": 0}


def normalized(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return gain * centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def transformer(x, layers):
    for w in layers:
        h = normalized(x, w["gain1"])
        q, k, v = ((h @ w[n]).reshape(BATCH, TOKENS, HEADS, -1).swapaxes(1, 2) for n in "qkv")
        scores = q @ k.swapaxes(2, 3) * HEAD_WIDTH**-0.5
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ v
        x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ w["o"]
        x = x + np.maximum(normalized(x, w["gain2"]) @ w["up"], 0) @ w["down"]
    return x


def blank(*shape):
    return np.broadcast_to(np.zeros((), np.float32), shape)


def partitioned(shape):
    """The batch is split along the first axis, and the weights along the second."""
    layers = [{name: blank(*shape) for name, shape in SHAPES.items()} for _ in range(LAYERS)]
    weights = {name: f"R, S[{dim}]" for name, dim in SPLIT_DIMENSIONS.items()}
    options = {"in_placements": ["S[0], R", [weights] * LAYERS], "out_placements": "S[0], R"}
    gc.collect()
    started = time.perf_counter()
    f = mw.jit(transformer, mesh=mw.Mesh(shape), **options)
    text = f.lower(blank(BATCH, TOKENS, WIDTH), layers).ir("coll")
    return time.perf_counter() - started, text


def main():
    shapes = [(2, 4), (8, 8), (32, 32)]
    partitioned((2, 2))
    rounds = [[partitioned(shape) for shape in shapes] for _ in range(ROUNDS)]
    medians = [statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds)]
    print("| Mesh | Devices | Time | Against 8 devices | Ops per rank | Collectives |")
    print("|---" * 6 + "|")
    for shape, seconds, (_, text) in zip(shapes, medians, rounds[0]):
        kinds = Counter(re.findall(r"= coll\.(\w+)", text))
        cells = [
            *(" x ".join(map(str, shape)), f"{np.prod(shape):,}", f"{seconds:.2f} s"),
            *(f"{seconds / medians[0]:.2f}x", f"{text.count(' = '):,}"),
            ", ".join(f"{count} {kind}" for kind, count in kinds.items()),
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
