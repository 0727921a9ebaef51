"""Measuring sketches of several sizes beside exact computation and the plain baselines."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable

import msgspec
import numpy as np

from sketchcf.evaluation.fitted import Fitted
from sketchcf.evaluation.replay import NoTimeline, Timeline
from sketchcf.evaluation.report import NEIGHBORS, TOP, EvaluationSettings, Measures, Report
from sketchcf.evaluation.split import Split, numbered, root_mean_square, split, standing_ratings, without_wild
from sketchcf.events.checks import Events
from sketchcf.events.columns import names_of
from sketchcf.results import Recommendation, Weight
from sketchcf.settings import SketchSettings
from sketchcf.similarity.estimates import NOBODY

_FEWEST_RATINGS = 50
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


def evaluate(
    events: Events,
    sketch: SketchSettings,
    settings: EvaluationSettings,
    starting: Callable[[str], object] = lambda step: None,
) -> Report:
    """`sketch` gives the scheme and the hash, but not k or a window. `starting` hears of each step."""
    ratings = standing_ratings(events)
    if ratings.size < _FEWEST_RATINGS:
        raise ValueError(f"evaluating takes at least {_FEWEST_RATINGS} ratings, and there are {ratings.size}")
    sizes = [dataclasses.replace(sketch, k=k, window=None, seen_filter=True) for k in settings.ks]
    report = Report(numbered(ratings.users)[1], numbered(ratings.items)[1], ratings.size)
    if settings.split != "random":
        try:
            timeline = Timeline(ratings, settings)
        except NoTimeline:
            if settings.split == "time":
                raise
        else:
            report = msgspec.structs.replace(report, replay=timeline.replay(sizes, starting))
    if settings.split == "time":
        return report
    if settings.window and not report.replay:  # No error, since it may come from the worker's configuration.
        logging.getLogger("sketchcf").warning("the window has no effect without the split by time")
    starting("exact computation")
    parts = split(ratings, settings)
    trial = Trial(parts)
    methods = []
    for sized in sizes:
        starting(f"k = {sized.k}")
        methods.append(trial.measure("sketch", sized.k, Fitted(parts.training, sized)))
    starting("baselines")
    return msgspec.structs.replace(
        report,
        sampled_users=len(parts.sampled),
        tested_ratings=parts.test.size,
        wild_ratings=trial.wild_ratings,
        relevant_from=trial.relevant_from,
        methods=[*methods, trial.measure("exact", None, trial.exact), *trial.baselines()],
    )


class Trial:
    """One split, and the true answers on it."""

    def __init__(self, parts: Split) -> None:
        self._parts = parts
        self.exact = Fitted.exactly(parts.training)
        # Every fit numbers users alike, by their first row in the same training ratings.
        self._users = self.exact.population.find(names_of(parts.sampled, "user"))
        self._nearest = self.exact.population.neighbors(self._users, NEIGHBORS, "jaccard")
        self._pairs = parts.test.users.to_text(), parts.test.items.to_text()
        self._ratings = without_wild(parts.test.ratings, parts.scale)
        self.wild_ratings = int(np.isnan(self._ratings).sum())
        self.relevant_from = float(np.quantile(parts.training.ratings, 0.5, method="lower"))
        self._relevant: dict[str, set[str]] = defaultdict(set)
        for user, item, rating in zip(*self._pairs, self._ratings.tolist(), strict=True):
            if rating >= self.relevant_from:
                self._relevant[user].add(item)

    def measure(self, method: str, k: int | None, fitted: Fitted) -> Measures:
        true, present = self._nearest, self._nearest["user"] != NOBODY
        estimated = fitted.population.compare(self._users, true["user"])
        return Measures(
            method,
            k,
            fitted.bytes_per_user,
            fitted.whole_share,
            root_mean_square((estimated["jaccard"] - true["jaccard"])[present]),
            root_mean_square((estimated["kendall"] - true["kendall"])[present]),
            self._recall(fitted),
            self.rating_rmse(fitted),
            self.ndcg(fitted.recommend),
            self.rating_rmse(fitted, "fit"),
        )

    def baselines(self) -> list[Measures]:
        """All from the full lists."""
        population, training = self.exact.population, self._parts.training
        mean = training.ratings.clip(*self._parts.scale).mean(dtype=np.float64)
        rated = defaultdict(list)
        users = population.find(training.users)
        theirs = training.take(np.flatnonzero(np.isin(users, self._users)))
        for user, item in zip(theirs.users.to_text(), theirs.items.to_text(), strict=True):
            rated[user].append(item)
        return [
            Measures("bias baseline", rating_rmse=self.bias_rmse()),
            Measures("global mean", rating_rmse=root_mean_square(mean - self._ratings)),
            Measures(
                "popularity", ndcg=self.ndcg(lambda user, n: self.exact.recommend(n=n, exclude=rated[user]))
            ),
        ]

    def rating_rmse(self, fitted: Fitted, weight: Weight = "kendall") -> float | None:
        predicted = np.array([each.rating for each in fitted.predict_many(*self._pairs, weight)])
        return root_mean_square(predicted - self._ratings)

    def bias_rmse(self) -> float | None:
        return root_mean_square(self.exact.baseline(*self._pairs) - self._ratings)

    def _recall(self, fitted: Fitted) -> float | None:
        """The share of the true neighbors found. One who ties with the last of them counts."""
        present = self._nearest["user"] != NOBODY
        if not present.any():
            return None
        found = fitted.population.neighbors(self._users, NEIGHBORS, "jaccard")["user"]
        true_scores = self.exact.population.compare(self._users, found)["jaccard"]
        floors = np.where(present, self._nearest["jaccard"], np.inf).min(axis=1, keepdims=True)
        return float(np.count_nonzero(true_scores >= floors) / np.count_nonzero(present))

    def ndcg(self, recommend: Callable[[str, int], list[Recommendation]]) -> float | None:
        gains = [
            _DISCOUNTS[
                [place for place, each in enumerate(recommend(user, TOP)) if each.item in relevant]
            ].sum()
            / _DISCOUNTS[: len(relevant)].sum()
            for user, relevant in self._relevant.items()
        ]
        return float(np.mean(gains)) if gains else None
