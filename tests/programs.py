"""Seeded random NumPy programs, meshes and placements."""

import numpy as np

import meshwright as mw

MESHES = [(2,), (3,), (4,), (1,), (2, 2), (2, 3), (1, 2), (2, 1, 2)]
EXTENTS = [1, 2, 3, 4, 4, 5, 6, 6, 8, 9, 17]


def placement(rng, mesh, ndim, partial=False):
    choices = ["R", *(f"S[{d}]" for d in range(ndim)), *["P[sum]"] * partial]
    return ", ".join(rng.choice(choices) for _ in mesh.shape)


def _softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _step(rng, values, mesh):
    """One more op, as a function of the values so far. It may be invalid for their shapes."""
    i, j = (int(len(values) - 1 - min(rng.geometric(0.45) - 1, len(values) - 1)) for _ in "ij")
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
    options = [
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
        lambda v: np.take(v[i], rows, axis),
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
    values, steps = list(args), []
    while len(steps) < length:
        step = _step(rng, values, mesh)
        try:
            value = step(values)
        except (ValueError, IndexError, ZeroDivisionError):
            continue
        if (
            0 < value.size < 3000
            and (value.ndim or len(steps) == length - 1)
            and value.ndim < 5
            and np.abs(value).max() < 1e4
        ):
            values.append(value)
            steps.append(step)
    returned = [len(values) - 1, *rng.integers(len(values), size=3).tolist()]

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
