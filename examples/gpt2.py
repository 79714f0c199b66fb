"""GPT-2 in plain NumPy, run on a mesh with placements on its weights alone.

    python examples/gpt2.py --ranks 2 --prompt "The meaning of life is"

The weights of distilbert/distilgpt2 (350 MB) are downloaded on first use.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import meshwright as mw

MODEL = "distilbert/distilgpt2"


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, w, b):
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return w * (x - mean) / np.sqrt(variance + 1e-5) + b


def linear(x, w, b):
    return x @ w + b


def attention(x, block, heads):
    n = len(x)
    q, k, v = (linear(x, **block[name]).reshape(n, heads, -1).transpose(1, 0, 2) for name in "qkv")
    scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
    weights = softmax(np.where(np.tri(n, dtype=bool), scores, -np.inf))
    return linear((weights @ v).transpose(1, 0, 2).reshape(n, -1), **block["out"])


def gpt2(params, tokens, heads):
    """The logits of the token after each position."""
    x = params["tokens"][tokens] + params["positions"][: len(tokens)]
    for block in params["blocks"]:
        x = x + attention(layer_norm(x, **block["norm1"]), block, heads)
        hidden = gelu(linear(layer_norm(x, **block["norm2"]), **block["up"]))
        x = x + linear(hidden, **block["down"])
    return layer_norm(x, **params["norm"]) @ params["head"].T


def placements(layers):
    """Split by columns, then by rows: two all-reduces a layer. The head splits the vocabulary."""
    columns, rows = {"w": "S[1]", "b": "S[0]"}, {"w": "S[0]", "b": "R"}
    block = {"q": columns, "k": columns, "v": columns, "out": rows, "up": columns, "down": rows}
    block |= {"norm1": "R", "norm2": "R"}
    return {
        "tokens": "R",
        "positions": "R",
        "blocks": [block] * layers,
        "norm": "R",
        "head": "S[0]",
    }


def distribute(params, mesh, placement=None):
    """Put the weights on their ranks once, so that calls need not cut them up."""
    placement = placement or placements(len(params["blocks"]))
    if isinstance(params, list):
        return [distribute(block, mesh, p) for block, p in zip(params, placement)]
    if isinstance(params, dict):
        nested = dict.fromkeys(params, placement) if isinstance(placement, str) else placement
        return {name: distribute(value, mesh, nested[name]) for name, value in params.items()}
    return mw.distribute(params, mesh, placement)


def from_checkpoint(tensors, layers):
    """Arrange a checkpoint's tensors, and split each fused q, k, v weight into three."""
    tensors = {name.removeprefix("transformer."): value for name, value in tensors.items()}

    def pair(name):
        return {"w": tensors[f"{name}.weight"], "b": tensors[f"{name}.bias"]}

    def block(prefix):
        fused = {
            key: np.split(value, 3, axis=-1) for key, value in pair(f"{prefix}.attn.c_attn").items()
        }
        split = {name: {key: fused[key][i].copy() for key in fused} for i, name in enumerate("qkv")}
        rest = {
            "norm1": "ln_1",
            "out": "attn.c_proj",
            "norm2": "ln_2",
            "up": "mlp.c_fc",
            "down": "mlp.c_proj",
        }
        return split | {name: pair(f"{prefix}.{stored}") for name, stored in rest.items()}

    return {
        "tokens": tensors["wte.weight"],
        "positions": tensors["wpe.weight"],
        "blocks": [block(f"h.{layer}") for layer in range(layers)],
        "norm": pair("ln_f"),
        "head": tensors["wte.weight"],
    }


def load(model=MODEL):
    """The weights, the number of heads and the tokenizer, from the model hub or from a folder."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def path(name):
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    config = json.loads(Path(path("config.json")).read_text())
    params = from_checkpoint(load_file(path("model.safetensors")), config["n_layer"])
    return params, config["n_head"], Tokenizer.from_file(path("tokenizer.json")).compile()


def generate(model, params, tokens, heads, count):
    """Greedy decoding. Also gives the logits of the last step."""
    tokens, logits = list(tokens), None
    for _ in range(count):
        logits = np.asarray(model(params, np.array(tokens), heads))
        tokens.append(int(logits[-1].argmax()))
    return tokens, logits


def command_line(parser, tokens):
    """The options, the model that they name, and its tokens for the prompt."""
    parser.add_argument("--prompt", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=tokens, help="how many to generate")
    parser.add_argument("--model", default=MODEL, help="a model on the hub, or a folder")
    options = parser.parse_args()
    params, heads, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1 or len(prompt) + options.tokens > len(params["positions"]):
        parser.error(f"give a prompt and some tokens, {len(params['positions'])} in all at most")
    return options, (params, heads, tokenizer), prompt


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ranks", type=int, default=2, help="0 for no mesh")
    parser.add_argument("--mpi", action="store_true", help="run on the ranks of mpiexec instead")
    options, (params, heads, tokenizer), prompt = command_line(parser, tokens=20)
    mesh = mw.Mesh((options.ranks,)) if options.ranks else None
    if options.mpi:
        from mpi4py.MPI import COMM_WORLD

        mesh = mw.Mesh(COMM_WORLD.size, comm=COMM_WORLD)
    model = mw.jit(gpt2, mesh=mesh, strict=True)
    weights = distribute(params, mesh) if mesh else params

    started = time.perf_counter()
    tokens, logits = generate(model, weights, prompt, heads, options.tokens)
    if options.mpi and mesh.comm.rank:
        return
    print(tokenizer.decode(tokens))
    print(f"\n{time.perf_counter() - started:.1f} s on {mesh or 'no mesh'}: {model.stats}")

    expected_tokens, expected = generate(gpt2, params, prompt, heads, options.tokens)
    if tokens != expected_tokens:
        sys.exit(f"NumPy generates another text:\n{tokenizer.decode(expected_tokens)}")
    difference = np.abs(logits - expected).max()
    print(f"NumPy generates the same text, and its logits differ by at most {difference:.1e}")
    sys.exit(int(difference > 1e-3))


if __name__ == "__main__":
    main()
