"""Trains a small character-level GPT with Adam. The model is plain NumPy.

python examples/train_gpt.py                      # on this project's manual
python examples/train_gpt.py book.txt --steps 1000 --strategy fsdp
mpiexec -n 2 python examples/train_gpt.py --strategy fsdp --mpi
"""

import argparse
import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import trange

import meshwright as mw

MANUAL = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
HEAD = 32
RATE, FIRST_DECAY, SECOND_DECAY = 1e-3, 0.9, 0.99

BATCH = ("tokens", "targets")
HEADS_AND_HIDDEN = {"columns": ["query", "key", "value", "up", "up_bias"], "rows": ["out", "down"]}
STRATEGIES = {
    "none": None,
    "data": mw.data_parallel(BATCH),
    "fsdp": mw.fsdp(BATCH),
    "data-tensor": [
        mw.data_parallel(BATCH, axis="data"),
        mw.tensor_parallel(**HEADS_AND_HIDDEN, axis="model"),
    ],
}


def options_for(strategy, comm=None):
    """On four threads, or on the processes of `comm`."""
    ranks = 4 if comm is None else comm.size
    if strategy == "none":
        return {}
    if strategy == "data-tensor":
        model = 2 - ranks % 2
        mesh = mw.Mesh((ranks // model, model), names=("data", "model"), comm=comm)
    else:
        mesh = mw.Mesh(ranks, comm=comm)
    return {"mesh": mesh, "strategy": STRATEGIES[strategy]}


class ModelSizes(NamedTuple):
    layers: int = 2
    width: int = 128
    context: int = 64
    batch: int = 16


def initial_parameters(letters, sizes, rng):
    width = sizes.width

    def matrix(*shape):
        return rng.standard_normal(shape, np.float32) * 0.02

    def norm():
        return {"gain": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}

    def block():
        return {
            "before_attention": norm(),
            **{name: matrix(width, width) for name in ("query", "key", "value", "out")},
            "before_mlp": norm(),
            "up": matrix(width, 4 * width),
            "up_bias": np.zeros(4 * width, np.float32),
            "down": matrix(4 * width, width),
        }

    return {
        "letters": matrix(letters, width),
        "positions": matrix(sizes.context, width),
        "blocks": [block() for _ in range(sizes.layers)],
        "last": norm(),
    }


def each(function, *trees):
    """Applies it to the corresponding arrays of nested dicts and lists."""
    if isinstance(trees[0], dict):
        return {key: each(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], list):
        return [each(function, *items) for items in zip(*trees)]
    return function(*trees)


def initial_moments(params):
    first, second = (each(np.zeros_like, params) for _ in range(2))
    return {"first": first, "second": second, "steps": np.zeros((), np.float32)}


def normalised(x, norm):
    centred = x - x.mean(-1, keepdims=True)
    spread = np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred / spread * norm["gain"] + norm["bias"]


def attention(x, block):
    batch, length, width = x.shape
    query, key, value = (
        (x @ block[name]).reshape(batch, length, -1, HEAD).transpose(0, 2, 1, 3)
        for name in ("query", "key", "value")
    )
    is_seen = np.arange(length)[:, None] >= np.arange(length)
    scores = np.where(is_seen, query @ key.transpose(0, 1, 3, 2) / math.sqrt(HEAD), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = (weights / weights.sum(-1, keepdims=True)) @ value
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, width) @ block["out"]


def mlp(x, block):
    h = x @ block["up"] + block["up_bias"]
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3))) @ block["down"]


def logits_of(params, tokens):
    x = params["letters"][tokens] + params["positions"][: tokens.shape[1]]
    for block in params["blocks"]:
        x = x + attention(normalised(x, block["before_attention"]), block)
        x = x + mlp(normalised(x, block["before_mlp"]), block)
    return normalised(x, params["last"]) @ params["letters"].T


def loss_of(params, tokens, targets):
    logits = logits_of(params, tokens)
    logits = logits - logits.max(-1, keepdims=True)
    is_target = targets[..., None] == np.arange(logits.shape[-1])
    return (np.log(np.exp(logits).sum(-1)) - np.where(is_target, logits, 0).sum(-1)).mean()


def train_step(params, moments, tokens, targets):
    loss, gradients = mw.value_and_grad(loss_of)(params, tokens, targets)
    moments["steps"] += 1
    rate = RATE * np.sqrt(1 - SECOND_DECAY ** moments["steps"])
    rate /= 1 - FIRST_DECAY ** moments["steps"]

    def adam(parameter, gradient, first, second):
        first += (1 - FIRST_DECAY) * (gradient - first)
        second += (1 - SECOND_DECAY) * (gradient * gradient - second)
        parameter -= rate * first / (np.sqrt(second) + 1e-8)

    each(adam, params, gradients, moments["first"], moments["second"])
    return loss


def batches(text, sizes, rng):
    while True:
        starts = rng.integers(len(text) - sizes.context, size=(sizes.batch, 1))
        places = starts + np.arange(sizes.context)
        yield text[places], text[places + 1]


def train(text, steps, strategy="none", sizes=ModelSizes(), comm=None):  # noqa: B008
    """The losses, the parameters and the optimiser's state. `text` numbers its letters from 0."""
    rng = np.random.default_rng(0)
    step = mw.jit(train_step, **options_for(strategy, comm))
    params = initial_parameters(text.max() + 1, sizes, rng)
    params, moments = step.distribute(params, initial_moments(params))
    losses, data = [], batches(text, sizes, rng)
    for _ in (bar := trange(steps, unit="step", desc=strategy, disable=bool(comm and comm.rank))):
        losses.append(float(step(params, moments, *next(data))))
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses, params, moments


def read(paths):
    """The alphabet, and the text as positions in it."""
    text = "\n".join(Path(path).read_text("utf-8-sig", "replace") for path in paths)
    return np.unique(list(text.replace("\0", "")), return_inverse=True)


def continued(params, start, count, rng):
    params, tokens = each(np.asarray, params), list(start)
    for _ in range(count):
        logits = logits_of(params, np.array([tokens[-len(params["positions"]) :]]))[0, -1]
        tokens.append(np.argmax(logits / 0.8 + rng.gumbel(size=len(logits))))
    return tokens


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", nargs="*", default=MANUAL, help="files (default: the manual)")
    parser.add_argument("--steps", type=positive, default=300)
    parser.add_argument("--strategy", choices=STRATEGIES, default="none")
    parser.add_argument("--mpi", action="store_true", help="run on the ranks of mpiexec")
    for name, default in ModelSizes._field_defaults.items():
        parser.add_argument(f"--{name}", type=positive, default=default)
    options = parser.parse_args(arguments)
    sizes = ModelSizes(*(getattr(options, name) for name in ModelSizes._fields))
    if sizes.width % HEAD:
        parser.error(f"--width must be a multiple of {HEAD}")
    try:
        alphabet, text = read(options.text)
    except OSError as error:
        sys.exit(f"cannot read {error.filename}: {error.strerror}")
    if len(text) <= sizes.context:
        sys.exit(f"the text has {len(text)} characters, but needs more than {sizes.context}")
    comm = None
    if options.mpi:
        from mpi4py.MPI import COMM_WORLD as comm
    losses, params, _ = train(text, options.steps, options.strategy, sizes, comm)
    sample = continued(params, text[:8], 200, np.random.default_rng(0))
    if comm is None or comm.rank == 0:
        print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}. A sample:\n")
        print("".join(alphabet[sample]))


if __name__ == "__main__":
    main()
