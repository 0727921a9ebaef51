"""Recall against exact Jaccard on the full lists."""

import numpy as np

from benchmarks.peers.lists import rated_matrix


def recalls(path: str, queries: list[int], answers: dict[str, list[list[int]]], n: int) -> dict[str, float]:
    """Each method's share of the true top n. A tie with the last of them is a hit.

    A method may answer only the first of the queries.
    """
    rated = rated_matrix(path)
    raters, sizes = rated.T.tocsr(), np.diff(rated.indptr)
    shares: dict[str, list[float]] = {method: [] for method in answers}
    for position, user in enumerate(queries):
        shared = (rated[[user]] @ raters).toarray()[0].astype(np.float64)
        jaccard = shared / (sizes[user] + sizes - shared)
        jaccard[user] = 0
        truth = np.sort(jaccard[jaccard > 0])[-n:]
        for method, found in answers.items():
            if len(truth) and position < len(found):
                shares[method].append(np.count_nonzero(jaccard[found[position]] >= truth[0]) / len(truth))
    return {method: float(np.mean(values)) for method, values in shares.items()}
