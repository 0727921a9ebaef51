"""Live prediction error: predicting a few arriving ratings before they are applied."""

import time

import numpy as np

from sketchcf.events import RATE, Events
from sketchcf.queries import Queries
from stream.observability.metrics import Metrics

_SECONDS_BETWEEN_SAMPLES = 0.25
_SAMPLE = 4
_SHARE_OF_TIME = 0.02
# A larger batch is part of a backlog, and about to make the index worth rebuilding anyway.
_LARGEST_BATCH = 5000


class PredictionSampler:
    def __init__(self, queries: Queries, metrics: Metrics) -> None:
        self._queries, self._metrics = queries, metrics
        self._random = np.random.default_rng()
        self._next_sample = 0.0

    def observe(self, events: Events, batch_size: int) -> None:
        """`events` are the start of a batch."""
        started = time.monotonic()
        if started < self._next_sample or batch_size > _LARGEST_BATCH:
            return
        sample = events.take(self._random.permutation(np.flatnonzero(events.ops == RATE))[:_SAMPLE])
        rated = zip(sample.users.to_text(), sample.items.to_text(), sample.ratings.tolist(), strict=True)
        for user, item, rating in rated:
            if user in self._queries:
                self._metrics.prediction_error.observe(
                    (self._queries.predict(user, item).rating - rating) ** 2
                )
        spent = time.monotonic() - started
        self._next_sample = started + min(10.0, max(_SECONDS_BETWEEN_SAMPLES, spent / _SHARE_OF_TIME))
