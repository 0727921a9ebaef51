"""rensa's LSH at a high threshold: queries, updates and memory."""

from statistics import median

from benchmarks.measure import median_seconds, timed
from benchmarks.peers.search import rensa_index, rensa_neighbors


def with_rensa(path: str, queries: list[int], updates: list[list], n: int, bands: int, rows: int) -> dict:
    index, hashes, stored = rensa_index(path, bands, rows)
    found = rensa_neighbors(index, hashes, queries, n)
    query_seconds = median_seconds(lambda: rensa_neighbors(index, hashes, queries, n))

    def update(new_tokens: list[tuple[int, list[str]]]) -> None:
        for user, tokens in new_tokens:
            hashes[user].update(tokens)
        index.insert_pairs([(user, hashes[user]) for user, _ in new_tokens])  # replaces the old bands

    batches = [[(user, [str(item)]) for user, item in batch] for batch in updates]
    return {
        "query_seconds": query_seconds,
        "update_seconds": median(timed(update, batch)[0] for batch in batches),
        "found": found,
        "bytes": stored,
    }
