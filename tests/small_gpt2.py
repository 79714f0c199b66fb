"""Random weights for the GPT-2 of `examples/gpt2.py`."""

import gpt2
from checking import floats


def random_weights(layers, width, vocabulary):
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (120, width)}
    layer = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for norm in ["ln_f", *(f"h.{n}.ln_{k}" for n in range(layers) for k in (1, 2))]:
        shapes |= {f"{norm}.weight": (width,), f"{norm}.bias": (width,)}
    for n in range(layers):
        for name, (rows, columns) in layer.items():
            shapes[f"h.{n}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{n}.{name}.bias"] = (columns * width,)
    tensors = {name: floats(*shape, seed=n) * 0.3 for n, (name, shape) in enumerate(shapes.items())}
    return gpt2.from_checkpoint(tensors, layers)
