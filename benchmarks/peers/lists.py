"""Each user's whole list of items, in the forms that peers take."""

import numpy as np
from scipy import sparse

from benchmarks.measure import load_columns


def rated_matrix(path: str) -> sparse.csr_array:
    """Users by items, with 1 for each rating."""
    users, items, _ = load_columns(path)
    return sparse.csr_array((np.ones(len(users), dtype=np.float32), (users, items)))


def token_lists(rated: sparse.csr_array, tokens: list | None = None) -> list[list]:
    """Item i appears as `tokens[i]`, or else as its number in text."""
    table = np.array(tokens or [str(item) for item in range(rated.shape[1])], dtype=object)
    return [row.tolist() for row in np.split(table[rated.indices], rated.indptr[1:-1])]
