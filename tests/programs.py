"""Seeded random NumPy programs, meshes and placements."""

import numpy as np

import meshwright as mw

MESHES = [(2,), (3,), (4,), (1,), (6,), (2, 2), (2, 3), (3, 2), (1, 2), (2, 1, 2), (2, 2, 2)]
EXTENTS = [1, 2, 3, 4, 4, 5, 6, 6, 8, 9, 17]


def placement(rng, mesh, ndim, partial=False):
    choices = ["R", *(f"S[{d}]" for d in range(ndim)), *["P[sum]"] * partial]
    return ", ".join(rng.choice(choices) for _ in mesh.shape)


def _softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _at(x, axis, piece):
    return x[(*[slice(None)] * axis, piece)]


def _updated(x, index, y):
    x = x.copy()
    x[index] = y
    return x


def _scattered(x, rows, axis, y, ufunc):
    x, index = x.copy(), (*[slice(None)] * axis, rows)
    if ufunc is None:
        x[index] = y
    else:
        ufunc.at(x, index, y.astype(x.dtype))
    return x


def _stencil(x, shifts, width, mode):
    padded = np.pad(x, width, mode) if mode else x
    windows = [
        tuple(slice(s, n - 2 * width + s) for s, n in zip(shift, padded.shape)) for shift in shifts
    ]
    return sum(padded[window] * (n + 1) for n, window in enumerate(windows))


def _relaxed(x, y, shifts, pads):
    inside = np.tanh(_stencil(x, np.minimum(shifts, 2), 1, None)) * y.mean()
    return (
        np.pad(inside, 1) if pads and inside.size else _updated(y, (slice(1, -1),) * x.ndim, inside)
    )


def _any_shape(rng, size):
    shape = []
    for _ in range(rng.integers(3)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return [*shape, size]


def _step(rng, values, mesh, table):
    """One more op, as a function of the values so far. It may be invalid for their shapes.

    Its indices are added to the table, which the program takes as its first value.
    """
    i, j = (int(len(values) - 1 - min(rng.geometric(0.45) - 1, len(values) - 2)) for _ in "ij")
    x = values[i]
    axis = int(rng.integers(max(x.ndim, 1)))
    axes = tuple(d for d in range(x.ndim) if rng.random() < 0.5)
    keep, order = bool(rng.integers(2)), rng.permutation(x.ndim).tolist()
    pieces = [slice(None), slice(None), slice(1, None), slice(None, -1), slice(None, None, 2)]
    pieces += [slice(None, None, -1), 0, -1, None]
    index = tuple(pieces[rng.integers(len(pieces))] for _ in range(rng.integers(x.ndim + 1)))
    where = placement(rng, mesh, x.ndim, partial=x.dtype.kind == "f") if mesh else "R"
    factor = int(rng.choice([2, 3]))
    rows = rng.integers(-1, 1 + (x.ndim and x.shape[axis] > 1), rng.integers(1, 4, rng.integers(3)))
    pieces += [slice(2, -1), slice(-2, None, -3), slice(1, None, 3)]
    window = tuple(pieces[rng.integers(len(pieces))] for _ in range(x.ndim))
    shape, shift, width = _any_shape(rng, x.size), int(rng.integers(-5, 6)), int(rng.integers(1, 3))
    shifts = rng.integers(0, 2 * width + 1, (3, x.ndim)).tolist()
    mode = ["constant", "edge", "wrap", "reflect", None][rng.integers(5)]
    ufunc = [np.add, np.maximum, None][rng.integers(3)]
    many = rng.permutation(x.shape[axis] if x.ndim else 1)[: rng.integers(1, 9)] - keep
    first, second, end = len(table), len(table) + rows.size, len(table) + rows.size + many.size
    table += [*rows.flat, *many]
    options = [
        lambda v: v[i][window],
        lambda v: v[i].reshape(shape),
        lambda v: np.roll(v[i], shift, axis),
        lambda v: np.pad(v[i], width, mode or "symmetric"),
        lambda v: _stencil(v[i], shifts, width, mode),
        lambda v: _relaxed(v[i], v[j], shifts, keep),
        lambda v: np.diff(v[i], axis=axis),
        lambda v: np.concatenate(
            [_at(v[j], axis, slice(1, 3)), v[i], _at(v[i], axis, slice(-1, None))], axis
        ),
        lambda v: _updated(v[i], window, v[j][window][::-1]),
        lambda v: _updated(v[i], index, 2),
        lambda v: _scattered(
            v[i], v[0][second:end], axis, np.take(v[j], v[0][second:end][::-1], axis), ufunc
        ),
        lambda v: np.cumsum(v[i], axis),
        lambda v: np.maximum.accumulate(v[i], axis),
        lambda v: np.argmax(np.round(v[i] * 1.37 + 0.123), axis).astype(x.dtype),
        lambda v: -v[i].sum(axis) * 3 - v[j].sum(axis),
        lambda v: v[i] + v[j],
        lambda v: v[i] * v[j],
        lambda v: v[i] - v[j] * 2,
        lambda v: np.maximum(v[i], v[j]),
        lambda v: np.where(v[i] > 0.3, v[i], v[j]),
        lambda v: np.tanh(v[i] * 0.5),
        lambda v: np.exp(-abs(v[i] * 0.5)),
        lambda v: v[i].sum(axes, keepdims=keep),
        lambda v: v[i].max(axes, keepdims=keep),
        lambda v: v[i].min(axis),
        lambda v: v[i].mean(axes, keepdims=keep),
        lambda v: v[i] - v[i].mean(axis, keepdims=True),
        lambda v: v[i].var(axis, keepdims=keep),
        lambda v: _softmax(v[i] * 0.25, axis),
        lambda v: v[i].transpose(order),
        lambda v: v[i][index],
        lambda v: v[i].reshape(*v[i].shape[:axis], factor, -1, *v[i].shape[axis + 1 :]),
        lambda v: v[i].reshape(*v[i].shape[:axis], -1),
        lambda v: v[i].reshape(-1, *v[i].shape[axis:][1:]),
        lambda v: np.broadcast_to(v[i], (factor, *v[i].shape)),
        lambda v: np.concatenate([v[i], v[j]], axis),
        lambda v: np.take(v[i], v[0][first:second].reshape(rows.shape), axis),
        lambda v: v[i] @ v[j],
        lambda v: v[i] @ np.swapaxes(v[j], -1, -2),
        lambda v: np.swapaxes(v[i], -1, -2) @ v[j],
        lambda v: np.tensordot(v[i], v[j], (axes, axes)),
        lambda v: mw.shard(v[i], where),
        lambda v: mw.redistribute(v[i], where),
    ]
    return options[rng.integers(len(options))]


def random_program(seed, dtype=np.float64, length=10):
    """A function, its arguments, and options for `jit`."""
    rng = np.random.default_rng(seed)
    mesh = mw.Mesh(MESHES[rng.integers(len(MESHES))]) if rng.random() < 0.8 else None
    shape = rng.choice(EXTENTS, rng.integers(1, 4)).tolist()
    shapes = [shape, shape[rng.integers(2) :], [shape[-1], int(rng.choice(EXTENTS))]]
    args = [np.asarray(rng.standard_normal(s) * 3).astype(dtype) for s in shapes]
    values, steps, table = [None, *args], [], []
    while len(steps) < length:
        longer = list(table)
        step = _step(rng, values, mesh, longer)
        values[0] = np.array(longer)
        try:
            value = step(values)
        except (ValueError, IndexError, TypeError, ZeroDivisionError):
            continue
        if (
            0 < value.size < 3000
            and (value.ndim or len(steps) == length - 1)
            and value.ndim < 5
            and np.abs(value).max() < 1e4
        ):
            values.append(value)
            steps.append(step)
            table = longer
    args.insert(0, np.array(table))
    returned = [len(values) - 1, *rng.integers(1, len(values), size=3).tolist()]

    def function(*inputs):
        values = list(inputs)
        for step in steps:
            values.append(step(values))
        return [values[n] for n in returned]

    def placements(arrays):
        return [placement(rng, mesh, a.ndim) if rng.random() < 0.7 else None for a in arrays]

    if mesh is None:
        return function, args, {}
    outputs = placements([values[n] for n in returned])
    return (
        function,
        args,
        {"mesh": mesh, "in_placements": placements(args), "out_placements": outputs},
    )
