"""Operands of every layout, and the functions whose results must be laid out as NumPy's are."""

import numpy as np


def laid_out(rng, shape, dtype=float):
    """Permuted, and perhaps with gaps, reversed dimensions and repeated ones."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2, -1, 0], len(shape))
    stored = [shape[dim] * abs(steps[dim]) or 1 for dim in order]
    whole = rng.integers(0, 2, stored).astype(dtype).transpose(np.argsort(order))
    array = whole[tuple(slice(None, None, step or 1) for step in steps)]
    return array if array.shape == shape else np.broadcast_to(array, shape)


def layout(array):
    """All that a program can tell, apart from the strides of dimensions with one element."""
    flags = array.flags
    return (
        array.shape,
        array.squeeze().strides,
        flags.c_contiguous,
        flags.f_contiguous,
        flags.writeable,
    )


EXPRESSIONS = """
x + y; x * 2; -x; x + y[0]; x > y; np.add(x, y, dtype='f4'); np.divmod(x, y + 1)[1]; x ** 2
x ** 1.5; np.where(x > 0, y, 0); np.where(i > 0, x, y); np.clip(x, 0, 1); np.clip(x, y, y[0])
x.round(1); np.nan_to_num(x); np.isclose(x, y); np.angle(x); np.add.outer(x[0], y[0, 0])
np.outer(x[0, 0], y[0, 0]); x.copy(); np.copy(x); x.copy('F'); x.copy('A'); x.copy('K')
np.array(x); np.array([x, y]); x.astype(int); x.astype(float, copy=False)
x.astype(float, 'A', copy=False); np.asarray(x, order='A'); np.asarray(x, 'f4')
np.asfortranarray(x); np.ascontiguousarray(x); np.array(x, ndmin=5); x.astype(complex).imag; x.imag
x.conj(); np.zeros_like(x); np.ones_like(x, order='A'); np.full_like(x, 2, shape=(3, 2, 2, 3))
x.ravel(); x.ravel('K'); x.ravel('F'); x.ravel('A'); x.flatten('K'); x.reshape(-1)
x.reshape(len(x), -1); x.reshape(-1, x.shape[-1], order='F'); x.squeeze(); x[:, None]
np.flip(x, 1); x.diagonal(0, 1, 2); x.sum(1); x.sum(0, keepdims=True); x.max(-1); x.argmax(1)
x.mean(2); x.var(0); x.std(1); x.any(3); i.mean(0); x.sum(1, where=y > 0); x.sum(1, initial=-0.0)
np.ptp(x, 1); np.count_nonzero(x, 1); x.cumsum(1); i.cumprod(0); np.linalg.norm(x, axis=1)
x.trace(); np.diff(x, axis=1); np.gradient(np.tile(x, 2), axis=3); np.tril(x)
np.concatenate([x, y], 1); np.stack([x, y], 2); np.vstack([x, y]); np.append(x, y, 0)
np.roll(x, 1, 1); np.roll(x, 1); np.tile(x, 2); np.tile(x, 1); x.repeat(2, 1); np.pad(x, 1)
np.pad(x, 1, 'edge'); np.meshgrid(x[0, 0, 0], y[0, 0, 0])[0]; np.column_stack([x[0, 0], y[0, 0]])
np.diag(x[0, 0, 0]); x[[0, 0]]; x[:, [0, 0]]; x[:, [0, 0], :, [0, 0]]; x[0, 0, 0][i * 0]
x[0, 0][i * 0, i[0] * 0]; x[0, 0][i * 0]; x[0, 0][:, i * 0]; x[0, 0, 0][0 * np.abs(i[0, 0])]
x.take([0, 0], 1); x.take(i * 0); np.take_along_axis(x, i * 0, 1); x @ y.mT; x[0] @ y[0].mT
x[0, 0] @ y[0, 0].T; x @ y[0, 0].T; x @ y[0, 0, 0]; x[0] @ y[0, 0, 0]; x[0, 0, :, 0] @ y
np.dot(x, y[0, 0].T); np.dot(x[0, 0], 2); np.dot(x, 2); np.dot(i[0, 0], 2); np.inner(x, y[0])
np.vecdot(x, y); np.tensordot(x, y, ([0, 1], [0, 1])); np.einsum('abcd,abcd->abcd', x, y)
np.einsum('abcd,abed->aceb', x, y); np.einsum('abcd,abed->aceb', x, y, optimize=True)
np.einsum('abcd->ca', x); np.einsum('abcd->dabc', x); np.einsum('...d,...d', x, y)
np.einsum('abcd,aecd,fe->bf', x, y, y[..., 0, 0], optimize=True)
np.einsum('abcd,aecd,fe->fba', x, y, y[..., 0, 0])
np.einsum('cd,ed', x[0, 0], y[0, 0], optimize='greedy')
x[y[:, 0, 0, 0] >= 0]; x[:, y[0, :, 0, 0] >= 0]; x ** 0.5
"""
CASES = [case.strip() for line in EXPRESSIONS.strip().splitlines() for case in line.split(";")]
