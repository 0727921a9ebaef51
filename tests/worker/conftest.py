import pytest

from tests.support.pipeline import Pipeline


@pytest.fixture
def pipeline(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as made:
        yield made
