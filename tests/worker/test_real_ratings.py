"""Real ratings give one answer through Kafka, through files and in memory."""

import numpy as np
import pytest
from scipy import sparse

from sketchcf import Model, SketchSettings
from tests.support import datasets
from tests.support.checks import assert_same_lists, lists_in, lists_of
from tests.support.oracle import item_hash
from tests.support.pipeline import run_cli

K, N = 256, 20


def brute_force(data):
    """Every user with their estimated Jaccard to everyone, from sketches made here with NumPy."""
    names, users = np.unique(data.users, return_inverse=True)
    titles, items = np.unique(data.items, return_inverse=True)
    hashes = np.array([item_hash(SketchSettings(), title) for title in titles.tolist()], np.uint64)
    order = np.lexsort((hashes[items], users))
    users, items = users[order], items[order]
    ranks = np.arange(len(users)) - np.searchsorted(users, users)
    theta = np.ones(len(names))
    theta[users[ranks == K]] = hashes[items[ranks == K]] / 2.0**64
    kept = sparse.csr_array((np.ones(np.sum(ranks < K)), (users[ranks < K], items[ranks < K])))
    sizes, transposed = kept.sum(axis=1) / theta, kept.T.tocsr()
    for first in range(0, len(names), 500):
        rows = slice(first, first + 500)
        overlap = (kept[rows] @ transposed).toarray() / np.minimum(theta[rows, None], theta)
        overlap = np.minimum(overlap, np.minimum(sizes[rows, None], sizes))
        jaccard = overlap / (sizes[rows, None] + sizes - overlap)
        jaccard[np.arange(len(jaccard)), np.arange(len(names))[rows]] = 0
        yield from ((name, names, row) for name, row in zip(names[rows].tolist(), jaccard, strict=True))


@pytest.mark.parametrize("name", datasets.NAMES)
def test_worker_ingest_and_model_equal_brute_force(name, pipeline, data_dir, tmp_path):
    path, data = datasets.path(data_dir, name), datasets.load(data_dir, name)
    worker = pipeline.start("--min-change", 0)
    sent = run_cli("produce", path, "--brokers", pipeline.brokers, "--input", pipeline.input, "--no-keyed")
    assert sent.returncode == 0, sent.stderr
    output = tmp_path / "lists.jsonl"
    ingested = run_cli("ingest", path, "--state", tmp_path / "files", "--output", output, "--min-change", 0)
    assert ingested.returncode == 0, ingested.stderr
    model = Model()
    model.update(*data)
    pipeline.settle()

    published, expected = pipeline.lists(), lists_of(model)
    assert_same_lists(published, expected)
    assert_same_lists(lists_in(output), expected)
    assert worker.metrics()["events_total:accepted"] == len(data.users)
    for user, everyone, scores in brute_force(data):
        best = np.sort(np.partition(scores, -N)[-N:])[::-1]
        listed = published.get(user, [])
        their_scores = scores[np.searchsorted(everyone, [it["user"] for it in listed])]
        assert len(listed) == np.count_nonzero(best), user
        assert np.abs(their_scores - best[: len(listed)]).max(initial=0) < 1e-12, user
        assert np.abs(their_scores - [it["jaccard"] for it in listed]).max(initial=0) < 6e-7, user
