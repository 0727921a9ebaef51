import os
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.formats.registry_server import RegistryServer


@pytest.fixture
def own_registry() -> Iterator[RegistryServer]:
    """A registry that a test may break."""
    with RegistryServer() as server:
        yield server


@pytest.fixture
def registry(own_registry: RegistryServer) -> Any:
    """The `url` and `client` of the scratch registry in SKETCHCF_TEST_REGISTRY, or else of the test one."""
    url = os.environ.get("SKETCHCF_TEST_REGISTRY")
    return SimpleNamespace(url=url, client=SchemaRegistryClient({"url": url})) if url else own_registry
