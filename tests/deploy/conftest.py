import pytest

from tests.deploy.kubernetes import api_server


@pytest.fixture
def kubernetes(tmp_path):
    with api_server(tmp_path) as server:
        yield server
