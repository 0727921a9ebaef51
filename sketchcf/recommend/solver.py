"""Solving a small linear system without forming its matrix."""

from collections.abc import Callable

import numpy as np

from sketchcf.kernels.compiled import Array

# Steps end once the squared residual has shrunk this much. Another would divide rounding errors.
_SOLVED = 1e-12


def conjugate_gradients(
    multiply: Callable[[Array], Array], target: Array, diagonal: Array, steps: int
) -> Array:
    """About the x for which `multiply(x)` is `target`. The matrix must be positive definite."""
    solution, residual = np.zeros(len(target)), target.astype(float)
    direction = residual / diagonal
    # Sums, and not `@`: BLAS would start threads.
    first = error = (residual * direction).sum()
    for _ in range(steps):
        if error <= _SOLVED * first:
            break
        product = multiply(direction)
        length = error / (direction * product).sum()
        solution += length * direction
        residual -= length * product
        scaled = residual / diagonal
        last, error = error, (residual * scaled).sum()
        direction = scaled + error / last * direction
    return solution
