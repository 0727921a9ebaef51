"""What kernels are made with: the Numba set-up, SIMD, and tools for arrays and threads.

What is imported here is what the service may use.
"""

from sketchcf.kernels.arrays import group_by, grown, move, offsets_of, read, signed, take_rows
from sketchcf.kernels.compiled import Array, inlined, kernel
