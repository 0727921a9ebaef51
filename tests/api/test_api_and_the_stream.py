"""Queries neither hold up the stream nor change what it reads, and tell damage from a bad request."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from sketchcf import Model
from sketchcf.events.id_column import IdColumn
from sketchcf.population.population import Population
from sketchcf.queries import Queries
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch.profiles import renumber_items
from sketchcf.sketch.sketcher import fetch_nothing
from stream.api.application import build_application
from stream.api.backend import Backend
from stream.state.opening import open_for_queries


def test_a_damaged_record_is_the_servers_fault(served_state, monkeypatch, caplog):
    async def ask(query):
        transport = httpx.ASGITransport(build_application(backend))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.get(f"/v1/recommend?{query}")

    with closing(open_for_queries(served_state, SketchSettings.hash_key, SearchSettings())) as state:
        backend, get = Backend(1.0), state.store.get
        backend.queries = lambda: state.queries
        monkeypatch.setattr(state.store, "get", lambda *asked: [it and it[:-1] for it in get(*asked)])
        answer = asyncio.run(ask("user=1"))
        assert (answer.status_code, "damaged" in answer.json()["error"]) == (500, True)
        assert "damaged state" in caplog.text
        assert asyncio.run(ask("user=%FF")).status_code == 400


def test_the_stream_goes_on_while_users_are_listed(monkeypatch):
    model, to_text, erased = Model(), IdColumn.to_text, []
    model.update(range(10_000), [1] * 10_000, [1] * 10_000)
    model.flush()

    def to_text_after_an_erase(names):
        if not erased:
            erased.append(stream.submit(model.erase, range(5000)))
            erased[0].result(60)
        return to_text(names)

    with ThreadPoolExecutor(1) as stream:
        monkeypatch.setattr(IdColumn, "to_text", to_text_after_an_erase)
        assert model.users() == list(map(str, range(10_000)))
    assert len(model) == 5000


@pytest.mark.parametrize("settings", [{}, {"scheme": "k-hash"}, {"hash_family": "hmac"}], ids=str)
def test_recommending_adds_no_items(settings):
    model = Model(**settings)
    model.update([*"aabbb"], ["x", "gone", "x", "y", "z"], [1, 2, 1, 2, 3])
    model.unrate(["a"], ["gone"])
    expected, stored = model.recommend("a"), model._store.records()
    population = Population(SketchSettings(**settings), SearchSettings())
    sketcher = population.sketcher
    population.load(sketcher.read(stored, fetch_nothing))
    # As a tidying does: only a mark holds this item.
    kept = np.arange(population.items.size) != population.items.find(IdColumn.of_bytes([b"gone"]))
    renumber_items(population.profiles, np.cumsum(kept) - 1)
    population.items.keep(np.flatnonzero(kept))
    queries = Queries(population, lambda user: sketcher.stored(user, lambda keys: [*map(stored.get, keys)]))
    assert queries.recommend("a") == expected != []
    assert population.items.size == kept.sum()
