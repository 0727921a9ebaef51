"""Under NUMBA_BOUNDSCHECK=1, every way in which a kernel reaches into an array is checked."""

import numba
import numpy as np
import pytest

from sketchcf.kernels import simd
from sketchcf.kernels.arrays import move, read, write
from sketchcf.kernels.compiled import inlined, kernel

pytestmark = pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")


@inlined
def element(data, at):
    return data[at]


def index(data, at):
    return element(data, at)


def read_word(data, at):
    return read(data, at, np.int64)


def write_word(data, at):
    write(data, at, np.int64(1))


def move_from(data, at):
    move(data, 0, data, at, 4)


def move_to(data, at):
    move(data, at, data, 0, 4)


def load_lanes(data, at):
    return simd.filled_words(simd.load(data, at))


def store_lanes(data, at):
    simd.store(data, at, simd.repeated(1))


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (index, 1),
        (read_word, 8),
        (write_word, 8),
        (move_from, 4),
        (move_to, 4),
        (load_lanes, 64),
        (store_lanes, 64),
    ],
)
def test_one_byte_past_the_end_is_caught(function, size):
    data, compiled = np.zeros(1000, np.uint8)[200:300], kernel(function)
    compiled(data, len(data) - size)
    for at in len(data) - size + 1, -len(data) - 1:
        with pytest.raises(IndexError):
            compiled(data, at)
