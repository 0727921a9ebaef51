import httpx
import pytest

from tests.api.support import AUTHORIZED, CATALOG, ingest, rating_events, serving, with_token, write_catalog


@pytest.fixture(scope="session")
def served_state(tmp_path_factory):
    state = tmp_path_factory.mktemp("api") / "state"
    ingest(state, rating_events())
    return state


@pytest.fixture(scope="session")
def catalog_file(served_state):
    return write_catalog(served_state.with_name("catalog.jsonl"), CATALOG)


@pytest.fixture(scope="session")
def server(served_state, catalog_file):
    """`sketchcf serve`, with a token."""
    with serving(
        served_state, served_state.with_suffix(".log"), "--items", catalog_file, env=with_token()
    ) as started:
        yield started


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url("api"), headers=AUTHORIZED, trust_env=False, timeout=120) as client:
        yield client
