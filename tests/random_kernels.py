"""Random programs on arrays with long and short axes, for the passes of the `kernel` level."""

import numpy as np

LENGTHS = [1, 2, 3, 5, 8, 10, 16, 17, 33, 64, 70, 129, 200, 257]
MOST_ELEMENTS = 150_000


def _shape(rng):
    while np.prod(shape := [rng.choice(LENGTHS) for _ in range(rng.randint(1, 3))]) > MOST_ELEMENTS:
        pass
    return tuple(shape)


def _along(x, axis, index):
    return x[(slice(None),) * axis + (index,)]


def _stencil(x, axis, reach):
    return _along(x, axis, slice(reach, None)) - 0.5 * _along(x, axis, slice(None, -reach))


def _softmax(x, axis):
    e = np.exp(np.tanh(x) - np.tanh(x).max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True) * x.shape[axis or 0]


def _overwritten(x, axis):
    y = x * 2
    _along(y, axis, slice(None, None, 2))[...] += 1
    y -= y.mean(axis, keepdims=True)
    return y


def _step(rng, shapes, fresh):
    """A function of the values so far, and of the arguments that `fresh` adds."""
    at = len(shapes) - 1 if rng.random() < 0.75 else rng.randrange(len(shapes))
    shape = shapes[at]
    axis, count = rng.randrange(len(shape)), rng.randint(1, 3)
    axes, order = rng.choice([None, axis, axis, -1]), rng.sample(range(len(shape)), len(shape))
    kind, width = rng.randrange(16), rng.choice(LENGTHS)
    fits = np.prod(shape) // shape[-1] * width <= MOST_ELEMENTS
    if kind == 0:
        other = fresh(tuple(rng.choice([1, n]) for n in shape))
        return lambda v, a: v[at] * a[other] + 1
    if kind == 1:
        other = fresh(shape[::-1])
        return lambda v, a: v[at] + a[other].T
    if kind == 2 and len(shape) > 1 and fits:
        other = fresh((shape[-1], width) if count > 1 else (width, shape[-1]))
        return lambda v, a: v[at] @ (a[other] if count > 1 else a[other].T) / shape[-1] ** 0.5
    if kind == 3 and len(shape) > 1 and np.prod(shape) // shape[-2] * shape[-1] <= MOST_ELEMENTS:
        return lambda v, _: v[at].swapaxes(-1, -2) @ np.sin(v[at]) / shape[-2]
    if kind == 4 and len(shape) == 2 and np.prod(shape) * width <= 4 * MOST_ELEMENTS:
        other = fresh((width, shape[1]))
        return lambda v, a: np.abs(v[at][:, None] - a[other]).mean(-1)
    if kind in (5, 6) and shape[axis] > count:
        return lambda v, _: _stencil(v[at], axis, count)
    step, peers = (
        rng.choice([-1, 2, -2, 3, 9]),
        [n for n, other in enumerate(shapes) if other == shape],
    )
    peer = rng.choice(peers)
    return rng.choice(
        [
            lambda v, _: v[at].transpose(order),
            lambda v, _: _along(v[at], axis, slice(None, None, step)),
            lambda v, _: np.roll(v[at], count * step, axis) + v[at],
            lambda v, _: (
                np.pad(v[at], [(count, 1) if n == axis else (0, 0) for n in range(len(shape))]) + 1
            ),
            lambda v, _: np.cos(
                np.concatenate([v[at], _along(v[peer], axis, slice(None, None, step))], axis)
            ),
            lambda v, _: _softmax(v[at], axes),
            lambda v, _: _overwritten(v[at], axis),
            lambda v, _: v[at] - v[at].mean(axes, keepdims=True),
            lambda v, _: v[at] / (v[at].std(axes, keepdims=True) + 1),
            lambda v, _: v[at].max(axes, keepdims=True),
            lambda v, _: np.sin(v[at]) + v[peer],
            lambda v, _: v[at] + np.arange(shape[-1], dtype=v[at].dtype) / shape[-1],
        ]
    )


def random_program(rng):
    """A function and its arguments. It may write to the first."""
    numbers, dtype = (
        np.random.default_rng(rng.getrandbits(32)),
        rng.choice([np.float32, np.float64]),
    )
    arguments, steps = [], []

    def fresh(shape):
        arguments.append(numbers.uniform(-1, 1, shape).astype(dtype))
        return len(arguments) - 1

    values = [arguments[fresh(_shape(rng))]]
    for _ in range(rng.randint(2, 7)):
        steps.append(_step(rng, [value.shape for value in values], fresh))
        values.append(steps[-1](values, arguments))
    returned = {len(steps), *rng.sample(range(1, len(values)), rng.choice([0, 0, 1, 2]))}
    alike = [n for n, value in enumerate(values) if n and value.shape == values[0].shape]
    written = rng.choice(alike) if alike and rng.random() < 0.3 else None

    def program(*arguments):
        values = [arguments[0]]
        for step in steps:
            values.append(step(values, arguments))
        results = [values[number] + 2 for number in returned]
        if written is not None:
            arguments[0][...] = values[written]
        return results

    return program, arguments


# With these limits, arrays that are quick to test take the paths that are meant for large ones.
SMALL_LIMITS = {
    "tile.PRIVATE_CACHE_BYTES": 2**12,
    "tile.LEAST_PRODUCT_ROWS": 4,
    "tile.ALIGNED_SIZE": 8,
    "tile.ROW_BYTES": 16,
    "split.PIECE": 2**7,
    "split.LEAST_PIECE_ROWS": 4,
    "split.LONG_COLUMN": 2**6,
    "split.LEAST_DEPTH": 8,
    "split.LEAST_PIECES": 1,
    "nest.STREAMED_BYTES": 1,
    "nest.LEAST_STREAMED_ROW": 1,
    "nest.LEAST_PREFETCHED_BYTES": 1,
    "nest.ITEM_ELEMENTS": 256,
    "matmul.MOST_DEPTH": 48,
    "matmul.MOST_ROWS": 50,
    "matmul.PRIVATE_CACHE_BYTES": 1,
    "arrange.LEAST_WORK": 1,
}
