"""NumPy's functions that depend on their arguments alone, and change nothing but those.

This holds only for arguments that are arrays and plain data, never callbacks or other objects.
"""

import sys
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from ..locations import NUMPY

_CREATION = """
    arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype
    bartlett blackman copy diag diagflat empty empty_like eye fromiter full full_like geomspace
    hamming hanning identity kaiser linspace logspace meshgrid ndarray ones ones_like require tri
    tril triu vander zeros zeros_like
"""
_SHAPES = """
    append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_shapes
    broadcast_to column_stack concatenate delete diagonal dsplit dstack expand_dims flip fliplr
    flipud hsplit hstack insert matrix_transpose moveaxis ndim pad ravel repeat reshape resize roll
    rollaxis rot90 row_stack shape size split squeeze stack swapaxes tile transpose trim_zeros
    unstack vsplit vstack
"""
_INDEXING = """
    argwhere choose compress copyto diag_indices diag_indices_from extract fill_diagonal flatnonzero
    indices ix_ ndindex nonzero piecewise place put put_along_axis putmask ravel_multi_index select
    take take_along_axis tril_indices tril_indices_from triu_indices triu_indices_from
    unravel_index where
"""
_ARITHMETIC = """
    allclose angle around array_equal array_equiv clip convolve correlate cross diff dot ediff1d
    einsum einsum_path fix gradient i0 imag inner interp isclose iscomplex isneginf isposinf isreal
    kron nan_to_num outer packbits poly polyadd polyder polydiv polyfit polyint polymul polysub
    polyval real real_if_close roots round sinc tensordot trace trapezoid unpackbits unwrap vdot
"""
_STATISTICS = """
    all amax amin any argmax argmin argpartition argsort average bincount corrcoef count_nonzero cov
    cumprod cumsum cumulative_prod cumulative_sum digitize histogram histogram2d
    histogram_bin_edges histogramdd intersect1d isin lexsort max mean median min nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd
    nansum nanvar partition percentile prod ptp quantile searchsorted setdiff1d setxor1d sort
    sort_complex std sum union1d unique unique_all unique_counts unique_inverse unique_values var
"""
_TYPES = """
    base_repr binary_repr can_cast common_type dtype errstate finfo iinfo iscomplexobj isdtype
    isfortran isrealobj isscalar issubdtype iterable min_scalar_type promote_types result_type
"""
_BY_MODULE = {
    np: _CREATION + _SHAPES + _INDEXING + _ARITHMETIC + _STATISTICS + _TYPES,
    np.linalg: """
        cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matmul matrix_norm
        matrix_power matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet solve svd
        svdvals tensordot tensorinv tensorsolve trace vecdot vector_norm
    """,
    np.fft: """
        fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
        rfft rfft2 rfftfreq rfftn
    """,
    np.lib.stride_tricks: "as_strided sliding_window_view",
    np.lib.scimath: "arccos arcsin arctanh log log10 log2 logn power sqrt",
    np.lib.array_utils: "normalize_axis_index normalize_axis_tuple",
}


def _is_numpys(function: Any) -> bool:
    """A program may have put a function of its own under one of NumPy's names."""
    if type(function) is FunctionType:
        return function.__code__.co_filename.startswith(NUMPY)
    return str(getattr(function, "__module__", "")).startswith("numpy")


_listed = (vars(module).get(name) for module, names in _BY_MODULE.items() for name in names.split())
_scalar_types = {*np.sctypeDict.values()} - {np.void, np.object_}
_FUNCTIONS = {id(function): function for function in (*filter(_is_numpys, _listed), *_scalar_types)}

_UFUNC_MODULES = ("numpy._core._multiarray_umath", "numpy.strings", "scipy.special")


@lru_cache(maxsize=256)
def _is_pure_ufunc(ufunc: np.ufunc) -> bool:
    """Others, as from `np.frompyfunc` or numba, may run any code."""
    modules = filter(None, map(sys.modules.get, _UFUNC_MODULES))
    return any(known is ufunc for module in modules for known in vars(module).values())


def is_pure_numpy(function: Any) -> bool:
    return _is_pure_ufunc(function) if type(function) is np.ufunc else id(function) in _FUNCTIONS


PURE_METHODS = frozenset(
    """all any argmax argmin argpartition argsort astype byteswap choose clip compress conj
    conjugate copy cumprod cumsum diagonal dot fill flatten getfield item max mean min nonzero
    partition prod put ravel repeat reshape resize round searchsorted setfield sort squeeze std sum
    swapaxes take to_device tobytes tolist trace transpose var view __array_namespace__ __copy__
    __getitem__ __len__""".split()
)
"""Those of an array."""
