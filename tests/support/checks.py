"""Comparing published lists with what they should be."""

import json

import msgspec
import numpy as np
import pytest

from sketchcf import Model

FIELDS = "jaccard", "kendall", "spearman", "shared", "exact"


def rate(user, item, rating=3, timestamp=1_700_000_000):
    return {"user": user, "item": item, "rating": rating, "timestamp": timestamp}


def rating_events(users, items, ratings):
    return [rate(*row) for row in zip(users.tolist(), items.tolist(), ratings.tolist(), strict=True)]


def model_of(events, **settings):
    """A model fed with JSON events in order."""
    model = Model(**settings)
    for event in events:
        user, item, time = [event["user"]], [event.get("item")], [event.get("timestamp")]
        if event.get("op") == "erase":
            model.erase(user, time)
        elif event.get("op") == "unrate":
            model.unrate(user, item, time)
        else:
            model.update(user, item, [event["rating"]], time)
    return model


def lists_of(model, n=20, rank_by="jaccard"):
    records = model.neighbor_records(model.users(), n, rank_by)
    return {
        record.user: [
            {"user": it.user, **{field: getattr(it, field) for field in FIELDS}} for it in record.neighbors
        ]
        for record in records
        if record.neighbors
    }


def lists_of_pairs(pairs):
    """The lists that these output records of the form `pairs` make up."""
    lists = {}
    for pair in sorted(pairs, key=lambda it: -it["jaccard"]):
        neighbor = {"user": pair["neighbor"], **{field: pair[field] for field in FIELDS}}
        lists.setdefault(pair["user"], []).append(neighbor)
    return lists


def lists_in(path):
    """Each user's current list in a file that `ingest` wrote."""
    latest = {
        record["user"]: record["neighbors"] for record in map(json.loads, path.read_text().splitlines())
    }
    return {user: neighbors for user, neighbors in latest.items() if neighbors}


def assert_same_lists(found, expected, tolerance=0):
    """The same, except in who is tied for last."""
    assert found.keys() == expected.keys()
    for user, wanted in expected.items():
        listed, others = found[user], {it["user"]: it for it in wanted}
        assert len({it["user"] for it in listed}) == len(listed) == len(wanted), user
        scores = [[it["jaccard"] for it in each] for each in (listed, wanted)]
        assert np.abs(np.subtract(*scores)).max() <= tolerance, user
        for neighbor in listed:
            if neighbor["user"] not in others:
                assert abs(neighbor["jaccard"] - wanted[-1]["jaccard"]) <= tolerance, (user, neighbor)
            elif not tolerance:
                assert neighbor == others[neighbor["user"]], user
            else:
                for field in FIELDS[:3]:
                    value, true = neighbor[field], others[neighbor["user"]][field]
                    assert (value is None) == (true is None), (user, neighbor)
                    assert value is None or abs(value - true) <= tolerance, (user, neighbor)


def every_answer(queries, users, items=("1", "2", "17", "unrated")):
    """What each kind of query says of these users and items, as plain values."""
    users, everyone = list(users), sorted(queries.users())
    pairs = [*users, "unknown"], [items[place % len(items)] for place in range(len(users) + 1)]
    answers = {
        "users": (len(queries), everyone, "unknown" in queries, users[0] in queries),
        "similarity": [queries.similarity(users[0], other) for other in users[1:]],
        "neighbors": [queries.neighbors_many(users, 7, by) for by in ("jaccard", "kendall")],
        "records": queries.neighbor_records(users),
        "predict": [queries.predict_many(*pairs, weight) for weight in ("kendall", "spearman", "fit")],
        "similar": [queries.similar_items(item) for item in items],
        "narrowed": queries.recommend(users[0], tags=["tag 3"], exclude=[items[0]]),
    }
    for by in "votes", "rating", "recent":
        answers[by] = [
            queries.recommend_many([*users, "unknown"], by=by),
            queries.recommend(users[1], by=by, because=True, history={items[0]: 5, items[1]: 1}),
            queries.recommend(by=by, history={items[2]: 4}),
        ]
    for by in "common", "nearest":
        for name, seeds in ("few", users[:6]), ("many", everyone[:150]):
            answers[by, name] = (
                queries.lookalikes(seeds, 30, by=by),
                queries.lookalike_lift(seeds, "10%", by=by),
            )
    return {str(name): msgspec.to_builtins(answer) for name, answer in answers.items()}


def assert_same_answers(found, expected, path=()):
    """The same, but for the last digits of sums that were added up in another order."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_same_answers(found[key], expected[key], (*path, key))
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), path
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_same_answers(*pair, (*path, place))
    else:
        assert found == (pytest.approx(expected, rel=1e-5) if isinstance(expected, float) else expected), path
