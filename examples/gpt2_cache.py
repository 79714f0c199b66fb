"""GPT-2 decoding one token at a time, with a key-value cache that it keeps on `self`.

    python examples/gpt2_cache.py --prompt "The meaning of life is" --tokens 100

The weights of distilbert/distilgpt2 (350 MB) are downloaded on first use.
"""

import argparse
import sys
import time

import numpy as np
from gpt2 import command_line, gelu, layer_norm, linear, softmax

import meshwright as mw


class Decoder:
    def __init__(self, params, heads):
        self.params, self.heads, self.length = params, heads, 0
        longest, width = params["positions"].shape
        shape = (heads, longest, width // heads)
        self.keys = [np.zeros(shape, np.float32) for _ in params["blocks"]]
        self.values = [np.zeros(shape, np.float32) for _ in params["blocks"]]

    def attention(self, x, block, keys, values):
        start, end = self.length, self.length + len(x)
        q, k, v = (
            linear(x, **block[name]).reshape(len(x), self.heads, -1).transpose(1, 0, 2)
            for name in "qkv"
        )
        keys[:, start:end] = k
        values[:, start:end] = v
        scores = q @ keys[:, :end].transpose(0, 2, 1) / q.shape[-1] ** 0.5
        weights = softmax(np.where(np.tri(len(x), end, start, dtype=bool), scores, -np.inf))
        mixed = weights @ values[:, :end]
        return linear(mixed.transpose(1, 0, 2).reshape(len(x), -1), **block["out"])

    def feed(self, tokens):
        """Take in more tokens, and give the logits of the one after them."""
        params = self.params
        x = params["tokens"][tokens] + params["positions"][self.length : self.length + len(tokens)]
        for block, keys, values in zip(params["blocks"], self.keys, self.values):
            x = x + self.attention(layer_norm(x, **block["norm1"]), block, keys, values)
            hidden = gelu(linear(layer_norm(x, **block["norm2"]), **block["up"]))
            x = x + linear(hidden, **block["down"])
        self.length += len(tokens)
        return params["head"] @ layer_norm(x[-1], **params["norm"])


def generate(feed, prompt, count):
    """Greedy decoding."""
    tokens = [int(feed(np.array(prompt)).argmax())]
    while len(tokens) < count:
        tokens.append(int(feed(np.array(tokens[-1:])).argmax()))
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    options, (params, heads, tokenizer), prompt = command_line(parser, tokens=100)
    jitted, texts = mw.jit(Decoder(params, heads).feed, strict=True), []
    for name, feed in (("NumPy", Decoder(params, heads).feed), ("Meshwright", jitted)):
        started = time.perf_counter()
        texts.append(tokenizer.decode(prompt + generate(feed, prompt, options.tokens)))
        print(f"{name}: {time.perf_counter() - started:.1f} s")
    print(f"{texts[1].strip()}\n\n{jitted.stats}")
    if texts[0] != texts[1]:
        sys.exit(f"NumPy generates another text:\n{texts[0]}")
    print("NumPy generates the same text")


if __name__ == "__main__":
    main()
