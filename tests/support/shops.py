"""Small sets of ratings for the tests of recommending."""

import numpy as np
from scipy import stats

from sketchcf import Model
from sketchcf.synthetic import generate

SETTINGS = [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.1}, {"window": "1d"}]
ORDERS = ["votes", "rating", "recent"]
RATINGS = generate(300, 400, 40)


def fitted(k=256, ratings=RATINGS, **settings):
    model = Model(k, **settings)
    model.update(*ratings)
    return model


def shop(*baskets):
    """Each basket is a number of users, and the items that they click, in order."""
    rows = [
        (f"{kind}-{user}", item, 1, 1000 * (1 + user) + place)
        for kind, (users, items) in enumerate(baskets)
        for user in range(users)
        for place, item in enumerate(items.split())
    ]
    return fitted(ratings=zip(*rows, strict=True))


def likings():
    """Everyone's midranks in `RATINGS`, as a dense matrix."""
    users, items, ratings = RATINGS
    matrix = np.zeros((300, 400))
    for user in range(300):
        own = users == user
        matrix[user, items[own]] = (stats.rankdata(ratings[own]) - 0.5) / own.sum()
    return matrix


def items_of(recommendations):
    return [each.item for each in recommendations]


def scores_of(recommendations):
    return {each.item: each.score for each in recommendations}
