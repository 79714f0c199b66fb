"""The words that native code takes from an array, against those that staging takes."""

import ctypes
from array import array

import numpy as np

from meshwright.dialects.loop.frames import VALUES
from meshwright.frontend.recording.footprints import span_of_bytes
from meshwright.frontend.staging.arguments import array_words, layout_of
from meshwright.runtime.cpython.entries import Entry
from meshwright.runtime.cpython.reads import MISSING
from meshwright.runtime.cpython.words import Steps
from meshwright.runtime.thread_pool import share_threads


def random_array(rng):
    shape = rng.integers(0 if rng.random() < 0.1 else 1, 4, rng.integers(4))
    strides = rng.choice([0, 4, 8, 8, 16, 24, 48, 72, -8, -24], len(shape))
    dtype, start = rng.choice(["f8", "f8", "i8", "f4"]), 1024 + (rng.random() < 0.05)
    made = np.ndarray(shape, dtype, bytearray(2048), start, strides if rng.random() < 0.8 else None)
    made.flags.writeable = rng.random() < 0.7
    return made


def test_native_code_sees_layouts_as_staging_does():
    def words(_, __, address):
        return (ctypes.c_int64 * 16).from_address(address)[VALUES:]

    share_threads()
    rng, do_nothing = np.random.default_rng(0), ctypes.CFUNCTYPE(ctypes.c_int)(int)
    arrays = [(x, layout_of(x)) for x in [random_array(rng) for _ in range(1500)]]
    code = ctypes.cast(do_nothing, ctypes.c_void_p).value
    for layout in {layout for _, layout in arrays if layout.dense_dimensions >= 0}:
        steps = Steps(16)
        steps.take_array(VALUES + 2, 0, VALUES, *layout)
        enter = Entry([], steps, code, [], 0, words, array("q", (0, 0))).enter
        for a, found in arrays:
            assert ((taken := enter(a)) is not MISSING) == (found == layout)
            if found == layout and a.size:
                expected = [*span_of_bytes(a), *array_words(a)]
                assert taken[: len(expected)] == expected
