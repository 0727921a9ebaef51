"""Hypothesis strategies for short, crowded event histories."""

from itertools import pairwise

from hypothesis import strategies as st

from sketchcf import SketchSettings
from tests.support.oracle import Event

USERS = ["ann", "bo", "7", "007", "a-user-with-a-long-name-é"]
ITEMS = [f"i{number}" for number in range(18)] + ["an item with a long name", "映画"]
LAST_TIME = 30
KINDS = [
    ("bottom-k", "digest"),
    ("bottom-k", "hmac"),
    ("k-hash", "digest"),
    ("k-hash", "hmac"),
    ("k-hash", "linear"),
]


def sketch_settings(window: str | None = None) -> st.SearchStrategy[SketchSettings]:
    return st.builds(
        lambda k, kind: SketchSettings(k, *kind, window=window),
        st.sampled_from([1, 2, 3, 5, 8, 32]),
        st.sampled_from(KINDS),
    )


@st.composite
def histories(draw: st.DrawFn, erase: bool = True) -> list[Event]:
    """Few users, items and times, so that re-ratings, ties and evictions are common."""
    random = draw(st.randoms(use_true_random=True))
    users = USERS[: random.randint(2, len(USERS))]
    return [
        Event(
            random.choices(["rate", "unrate", "erase"], [40, 8, erase])[0],
            random.choice(users),
            random.choice(ITEMS),
            random.choice([-2.5, 0.0, 1.0, 3.0, 4.5]),
            random.randint(1, LAST_TIME),
        )
        for _ in range(draw(st.sampled_from([1, 5, 20, 60, 150, 300])))
    ]


def batches(data: st.DataObject, events: list[Event]) -> list[list[Event]]:
    cuts = sorted(data.draw(st.lists(st.integers(0, len(events)), min_size=1, max_size=12)))
    return [events[start:end] for start, end in pairwise([0, *cuts, len(events)])]
