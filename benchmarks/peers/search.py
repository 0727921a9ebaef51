"""Top-n neighbors by Jaccard. Building an index is never timed."""

import random

import datasketch
import numpy as np
import rensa
import similaripy

from benchmarks.measure import REPEATS, resident_bytes, timed
from benchmarks.peers.lists import rated_matrix, token_lists

# Neighbors in rating data overlap little, so longer bands would find almost none of them.
SLOTS, BANDS = 128, 64
QUERIES_PER_PRODUCT = 100


def with_similaripy(path: str, queries: list[int], n: int) -> dict:
    rated = rated_matrix(path)
    raters = rated.T.tocsr()

    def search(rows: list[int]):
        options = {"verbose": False, "format_output": "csr", "num_threads": 1}
        return similaripy.jaccard(rated, raters, k=n + 1, target_rows=rows, **options)

    # Each call first prepares the whole matrix, which a job over all users would pay only once.
    preparation = min(timed(search, queries[:1])[0] for _ in range(2))
    seconds, scores = sorted((timed(search, queries) for _ in range(REPEATS)), key=lambda run: run[0])[
        REPEATS // 2
    ]
    found = [best(user, (row := scores[[user]]).indices, row.data, n) for user in queries]
    return {"seconds": seconds - preparation, "found": found}


def similaripy_bytes(path: str) -> int:
    """The two matrices that it searches, with 32-bit indices, and without its working copies."""
    rated = rated_matrix(path)
    return 2 * (rated.data.nbytes + rated.indices.astype(np.int32).nbytes)


def with_scipy(path: str, queries: list[int], n: int) -> dict:
    rated = rated_matrix(path)
    raters, sizes = rated.T.tocsr(), np.diff(rated.indptr).astype(np.float32)

    def search() -> list[list[int]]:
        found = []
        for first in range(0, len(queries), QUERIES_PER_PRODUCT):
            users = queries[first : first + QUERIES_PER_PRODUCT]
            overlaps = rated[users] @ raters
            for user, start, end in zip(users, overlaps.indptr[:-1], overlaps.indptr[1:], strict=True):
                others, shared = overlaps.indices[start:end], overlaps.data[start:end]
                found.append(best(user, others, shared / (sizes[user] + sizes[others] - shared), n))
        return found

    seconds, found = timed(search)
    return {"seconds": seconds, "found": found}


def with_rensa(path: str, queries: list[int], n: int) -> dict:
    index, hashes, _ = rensa_index(path, BANDS, SLOTS // BANDS)
    seconds, found = timed(rensa_neighbors, index, hashes, queries, n)
    return {"seconds": seconds, "found": found}


def rensa_bytes(path: str) -> int:
    return rensa_index(path, BANDS, SLOTS // BANDS)[2]


def rensa_index(path: str, bands: int, rows: int) -> tuple[rensa.RMinHashLSH, list, int]:
    """The index, each user's MinHash, and the resident bytes that the two take."""
    lists = token_lists(rated_matrix(path))
    before = resident_bytes()
    hashes = rensa.RMinHash.from_token_sets(lists, bands * rows, 1)
    index = rensa.RMinHashLSH(0.5, bands * rows, bands)  # queries ignore the threshold
    index.insert_many(hashes)
    return index, hashes, resident_bytes() - before


def rensa_neighbors(index: rensa.RMinHashLSH, hashes: list, queries: list[int], n: int) -> list[list[int]]:
    found = []
    for user, others in zip(queries, index.query_all([hashes[user] for user in queries]), strict=True):
        scores = np.fromiter(map(hashes[user].jaccard, map(hashes.__getitem__, others)), float, len(others))
        found.append(best(user, np.array(others), scores, n))
    return found


def with_datasketch(path: str, queries: list[int], n: int) -> dict:
    rated = rated_matrix(path)
    item_hashes = random.Random(1).sample(range(2**32), rated.shape[1])
    hashes = datasketch.MinHash.bulk(token_lists(rated, item_hashes), num_perm=SLOTS, hashfunc=int)
    index = datasketch.MinHashLSH(num_perm=SLOTS, params=(BANDS, SLOTS // BANDS))
    for user, minhash in enumerate(hashes):
        index.insert(user, minhash, check_duplication=False)
    # Scoring all candidates in one array operation beats calling `jaccard` on each.
    signatures = np.array([minhash.hashvalues for minhash in hashes], dtype=np.uint32)

    def search(user: int) -> list[int]:
        others = np.array(index.query(hashes[user]))
        return best(user, others, (signatures[others] == signatures[user]).sum(axis=1), n)

    seconds, found = timed(lambda: [search(user) for user in queries])
    return {"seconds": seconds, "found": found}


def best(user: int, others: np.ndarray, scores: np.ndarray, n: int) -> list[int]:
    """The n highest scoring others, without the user."""
    top = np.argpartition(-scores, n)[: n + 1] if len(scores) > n + 1 else np.arange(len(scores))
    ranked = others[top[np.argsort(-scores[top])]].tolist()
    return [other for other in ranked if other != user][:n]
