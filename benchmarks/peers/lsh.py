"""rensa's LSH at a high threshold: queries, updates and memory."""

from benchmarks.measure import timed
from benchmarks.peers.search import rensa_index, rensa_neighbors


def with_rensa(
    path: str, queries: list[int], updates: list[list[int]], n: int, bands: int, rows: int
) -> dict:
    index, hashes, stored = rensa_index(path, bands, rows)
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
