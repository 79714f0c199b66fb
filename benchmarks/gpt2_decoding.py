"""Decoding with distilgpt2 and a key-value cache, one token at a time, beside NumPy.

The cache is written in place, as in `examples/gpt2_cache.py`, or grows by concatenation. Rounds
alternate between the engines, and each starts from an empty cache. All logits are checked.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import meshwright as mw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2
import gpt2_cache

PAUSE = 0.3
"""It lets the previous engine's threads stop spinning."""


class Concatenating(gpt2_cache.Decoder):
    def __init__(self, params, heads):
        super().__init__(params, heads)
        self.keys, self.values = ([{"past": x[:, :0]} for x in self.keys] for _ in range(2))

    def attention(self, x, block, keys, values):
        q, k, v = (
            gpt2.linear(x, **block[name]).reshape(len(x), self.heads, -1).transpose(1, 0, 2)
            for name in "qkv"
        )
        k = keys["past"] = np.concatenate([keys["past"], k], axis=1)
        v = values["past"] = np.concatenate([values["past"], v], axis=1)
        scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
        mask = np.tri(len(x), k.shape[1], k.shape[1] - len(x), dtype=bool)
        mixed = gpt2.softmax(np.where(mask, scores, -np.inf)) @ v
        return gpt2.linear(mixed.transpose(1, 0, 2).reshape(len(x), -1), **block["out"])


def decode(feed, decoder, prompt, tokens):
    """The logits after each of the tokens, and the time that each took."""
    feed(decoder, prompt)
    logits, times = [], []
    for token in tokens:
        started = time.perf_counter()
        logits.append(feed(decoder, np.array([token])))
        times.append(time.perf_counter() - started)
    return logits, times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=100)
    options = parser.parse_args()
    params, heads, _ = gpt2.load()
    tokens = np.random.default_rng(0).integers(0, len(params["tokens"]), 8 + options.tokens)

    print("| cache | NumPy, a token | ours | speed against NumPy | calls replayed | compiles |")
    print("|---|---|---|---|---|---|")
    for name, kind in (("written in place", gpt2_cache.Decoder), ("concatenated", Concatenating)):
        jitted, times = mw.jit(kind.feed, strict=True), ([], [])
        for _ in range(options.rounds):
            results = []
            for feed, taken in zip((kind.feed, jitted), times):
                time.sleep(PAUSE)
                logits, seconds = decode(feed, kind(params, heads), tokens[:8], tokens[8:])
                results.append(logits)
                taken += seconds
            np.testing.assert_allclose(results[1], results[0], rtol=0, atol=1e-3)
        theirs, ours = map(statistics.median, times)
        calls = options.rounds * (options.tokens + 1)
        cells = (f"{theirs * 1e3:.1f} ms", f"{ours * 1e3:.1f} ms", f"{theirs / ours:.2f}x")
        counts = (f"{jitted.stats.replays} of {calls}", str(jitted.stats.compiles))
        print("|", " | ".join((name, *cells, *counts)), "|")


if __name__ == "__main__":
    main()
