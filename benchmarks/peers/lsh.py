"""rensa's LSH at a high threshold: queries, updates and memory."""

import rensa

from benchmarks.measure import resident_bytes, timed
from benchmarks.peers.lists import rated_matrix, token_lists
from benchmarks.peers.search import rensa_neighbors


def with_rensa(
    path: str, queries: list[int], updates: list[list[int]], n: int, bands: int, rows: int
) -> dict:
    lists = token_lists(rated_matrix(path))
    before = resident_bytes()
    hashes = rensa.RMinHash.from_token_sets(lists, bands * rows, 1)
    index = rensa.RMinHashLSH(0.5, bands * rows, bands)
    index.insert_many(hashes)
    stored = resident_bytes() - before
    query_seconds, found = timed(rensa_neighbors, index, hashes, queries, n)
    new_tokens = [(user, [str(item)]) for user, item in updates]

    def update() -> None:
        for user, tokens in new_tokens:
            hashes[user].update(tokens)
        index.insert_pairs([(user, hashes[user]) for user, _ in new_tokens])  # replaces the old bands

    return {
        "query_seconds": query_seconds,
        "update_seconds": timed(update)[0],
        "found": found,
        "bytes": stored,
    }
