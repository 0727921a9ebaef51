import numpy as np
import psutil
import pytest

from sketchcf.kernels.arrays import grown, reserved
from sketchcf.sketch.profiles import PROFILE_HEAD


@pytest.mark.parametrize("length", [10, 1_000_000])
@pytest.mark.parametrize("kind", [np.int32, object, PROFILE_HEAD])
def test_growing_keeps_the_rows_and_adds_zeroes(kind, length):
    rows = np.arange(1, 7).reshape(3, 2).astype(kind)
    larger = grown(rows, length)
    assert larger.shape == (length, 2)
    assert (larger[:3] == rows).all()
    assert (larger[3:] == np.zeros(1, kind)).all()


def test_reserved_room_takes_memory_only_when_written():
    process, size = psutil.Process(), 2**26
    before = process.memory_info().rss
    room = reserved((size,), np.uint8)
    untouched = process.memory_info().rss
    room[:] = 1
    assert untouched - before < size / 4 < process.memory_info().rss - untouched
