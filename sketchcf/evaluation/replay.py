"""Measuring in time order, as a running system meets its users.

1. Sort the ratings by time. Those of one time keep their order.
2. Among the latest, sample some whose user has rated before. Those are the moments of the test.
3. At each moment, apply all that came before it, and then ask for its rating and for recommendations.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import get_args

import numpy as np

from sketchcf.evaluation.fitted import Fitted
from sketchcf.evaluation.report import TOP, EvaluationSettings, Foresight, Replay
from sketchcf.evaluation.split import numbered, root_mean_square, scale_of_ratings, without_wild
from sketchcf.events.checks import UNDATED, Events
from sketchcf.events.times import DAY
from sketchcf.kernels.arrays import group_by
from sketchcf.kernels.compiled import Array
from sketchcf.results import Order
from sketchcf.settings import SketchSettings

# No one span suits all data, and a baseline should be as good as a shop would make it.
_TRENDING_DAYS = 1, 7, 30


class NoTimeline(ValueError):
    """The ratings cannot be split by time."""


class Timeline:
    def __init__(self, ratings: Events, settings: EvaluationSettings) -> None:
        dated = np.flatnonzero(ratings.codes & UNDATED == 0)
        self._undated = ratings.size - len(dated)
        if self._undated > len(dated):
            raise NoTimeline(f"the split by time needs timestamps, and {self._undated:,} ratings have none")
        self._ratings = ratings = ratings.take(dated[np.argsort(ratings.times[dated], kind="stable")])
        if ratings.times[0] == ratings.times[-1]:
            raise NoTimeline("the split by time needs timestamps that differ, and all are the same")
        self._users, user_count = numbered(ratings.users)
        self._rows_by_user, self._offsets = group_by(self._users, user_count)
        late = np.arange(int((1 - settings.held_out) * ratings.size), ratings.size)
        late = late[self._rows_by_user[self._offsets[self._users[late]]] < late]
        if not len(late):
            raise NoTimeline("the split by time needs a late rating by a user who has rated before")
        self.moments = np.sort(np.random.default_rng(settings.seed).permutation(late)[: settings.sample])
        self._test = ratings.take(self.moments)
        self._true = without_wild(self._test.ratings, scale_of_ratings(ratings))
        self._window = settings.window
        self._orders: list[Order] = [by for by in get_args(Order) if by in settings.by]

    def replay(self, sizes: list[SketchSettings], starting: Callable[[str], object]) -> Replay:
        exact, methods = Fitted.exact_settings(self._ratings, self._window), []
        for sized in sizes:
            starting(f"k = {sized.k} in time order")
            methods.append(
                self._measure("sketch", sized.k, dataclasses.replace(sized, window=self._window))[0]
            )
        starting("exact computation in time order")
        methods += self._measure("exact", None, exact)
        for days in _TRENDING_DAYS:
            methods.append(self._most_rated(f"trending, {days}d", self._test.times - days * DAY))
        methods.append(self._most_rated("popularity", self._ratings.times[:1].repeat(len(self.moments))))
        return Replay(
            len(self.moments), int(np.isnan(self._true).sum()), self._undated, self._window, methods
        )

    def _up_to_each_moment(self, settings: SketchSettings) -> Iterator[Fitted]:
        fitted, applied = Fitted(Events.none(), settings), 0
        for moment in self.moments:
            fitted.add(self._ratings.take(np.arange(applied, moment)))
            applied = moment
            yield fitted

    def _measure(self, method: str, k: int | None, settings: SketchSettings) -> list[Foresight]:
        """The figures of these sketches, and those of the bias baseline on them."""
        hits, predictions = dict.fromkeys(self._orders, 0), []
        pairs = zip(self._test.users.to_text(), self._test.items.to_text(), strict=True)
        for fitted, (user, item) in zip(self._up_to_each_moment(settings), pairs, strict=True):
            for by in hits:
                hits[by] += any(each.item == item for each in fitted.recommend(user, TOP, by=by))
            predictions.append(
                (
                    fitted.predict(user, item).rating,
                    fitted.predict(user, item, "fit").rating,
                    fitted.baseline([user], [item])[0],
                )
            )
        plain, fit, biased = map(root_mean_square, np.transpose(predictions) - self._true)
        shares = {by: count / len(self.moments) for by, count in hits.items()}
        return [Foresight(method, k, plain, fit, shares), Foresight("bias baseline", rating_rmse=biased)]

    def _most_rated(self, method: str, since: Array) -> Foresight:
        """A list of the items rated most since each moment's time in `since`, less the user's own.

        Ties go to the item with more ratings in all, and then to the newer one.
        """
        items, count = numbered(self._ratings.items)
        until, before = np.zeros((2, count), np.int64)  # ratings up to the moment, and before the span
        counted = dropped = hits = 0
        for moment, first in zip(self.moments, np.searchsorted(self._ratings.times, since), strict=True):
            np.add.at(until, items[counted:moment], 1)
            np.add.at(before, items[dropped:first], 1)
            counted, dropped = moment, first
            item, user = items[moment], self._users[moment]
            ranks = (until - before) * self._ratings.size + until
            own = self._rows_by_user[self._offsets[user] : self._offsets[user + 1]]
            ranks[items[own[own < moment]]] = 0
            ahead = np.count_nonzero(ranks[:item] > ranks[item]) + np.count_nonzero(
                ranks[item + 1 :] >= ranks[item]
            )
            hits += bool(ranks[item] and ahead < TOP)
        return Foresight(method, next_item=dict.fromkeys(self._orders, hits / len(self.moments)))
