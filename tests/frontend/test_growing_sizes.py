"""Each lowering is right for sizes that its recording has not seen, or else is recorded again."""

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw

REPLAYED = """
    x + y[:, :1] | np.where(x > 0, x, y[0, :, None]) | x.T @ y | np.dot(y, x) | x.T.copy() * 2
    np.outer(x[:, 0], y[0]) | np.tensordot(y, x, 1) | np.einsum('ij,ik->jk', x, y) | x.std(0)
    x.argmax(0) | x.argmin() | y.cumsum(1) | np.linalg.norm(y, axis=0) | x.prod(0) | y.T + y
    x.ravel() | x.T.ravel() | x.reshape(3, -1) | x.T.reshape(-1) | np.squeeze(x[:, None]) | x[-2]
    np.atleast_3d(x) | np.moveaxis(x[None], 0, 2) | np.broadcast_to(x[0], x.shape) | np.diff(y)
    np.concatenate([x.T, y[:3]], 1) | np.stack([y, y.T], 1) | np.hstack([x, y]) | np.tile(x, (2, 1))
    np.repeat(x, 2, 0) | np.roll(x, 1, 0) | np.triu(y, 1) | np.tril(y) + np.eye(len(y)) | x.mean()
    np.zeros_like(y) + np.arange(len(y)) | np.full(x.shape, 2.5) * x | x.astype('f4', order='F')
    np.ones((np.shape(y)[0], 2)) / np.size(x) | x[1:-1, 1:] | x[len(x) // 2 :] * 1 | y[1:, :-1].T
    np.clip(y, -1, 1).round(1) | np.append(x, y) | np.split(x, 3, 1)[1] | np.cross(x, x[0] + 1)
    np.gradient(y, axis=0) | x.sum(0, where=x > 0) | x[x > 0].sum() | np.nan_to_num(y)
    x[:, [2, 0]]
"""
RECORDED_AGAIN = """
    x[::2] | x[::-1] * 2 | np.pad(x, 2, 'reflect') | np.diag(y) | np.diag(x[:, 0]) | np.trace(y)
    np.array_split(x, 2)[1] | x[[0, -1]] | np.take(y, [1, -1], 1) | np.sort(y) | x * x.strides[0]
    np.linspace(0, 1, len(x)) @ x | np.einsum('ij,jk,kl->il', y, y, x)
    y[np.tri(len(y), dtype=bool)] | x[:, :2].flags.forc * x | x[:6].flags.c_contiguous
    x * y.strides[0] | sum(row for row in x) | np.meshgrid(x[:, 0], y[0])[0]
    np.take_along_axis(y, y.argmax(1)[:, None], 1) | y[:4, :4].reshape(-1) | x.repeat([1, 2, 1], 1)
"""
SIZES = (7, 8, 9, 10, 11, 3, 4, 6, 2, 12, 40, 5)


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" | ")]


def outcome(function, *arrays):
    try:
        result = function(*arrays)
    except (ValueError, IndexError) as error:
        return type(error), 0
    flags = np.asarray(result).flags
    is_view = [np.shares_memory(result, array) for array in arrays]
    return (type(result), flags.c_contiguous, flags.f_contiguous, flags.writeable, is_view), result


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("case", cases(REPLAYED + RECORDED_AGAIN.lstrip()))
def test_an_op_on_extents_that_change(case, order):
    jitted = mw.jit(function := eval(f"lambda x, y: {case}"))
    with mw.tracing(engine="interpreter"):
        for count, n in enumerate(SIZES):
            x, y = (floats(n, columns, dtype=float).copy(order) for columns in (3, n))
            ours, theirs = outcome(jitted, x, y), outcome(function, x, y)
            assert ours[0] == theirs[0], n
            assert_same(ours[1], theirs[1])
            if count == 4 and case in cases(REPLAYED):
                assert jitted.stats.replays == 2, jitted.stats
