"""Comparing published lists with what they should be."""

import json

import numpy as np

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
