"""Fixtures for real brokers and real ratings."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, settings

from scripts.broker import FAST_CLEANER, Broker, BrokerUnavailableError
from tests.support.broker import shared_broker, skip_outside_ci
from tests.support.cluster import ThreeBrokers

# No deadline: the first example may wait for Numba to compile.
settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def brokers() -> Iterator[str]:
    """HOST:PORT of a broker that all tests share, so each must use topic names of its own."""
    try:
        with shared_broker() as address:
            yield address
    except BrokerUnavailableError as error:
        skip_outside_ci(f"{error}. Or name a broker in SKETCHCF_TEST_BROKERS.")


@pytest.fixture
def own_broker() -> Iterator[Callable[..., Broker]]:
    """Start brokers that one test may kill or configure. Takes the options of `Broker`."""
    with ExitStack() as started:

        def start(properties: Mapping[str, object] | None = None, **options: Any) -> Broker:
            broker = Broker(properties={**FAST_CLEANER, **(properties or {})}, **options)
            try:
                return started.enter_context(broker)
            except BrokerUnavailableError as error:
                skip_outside_ci(str(error))

        yield start


@pytest.fixture
def three_brokers() -> Iterator[Callable[..., ThreeBrokers]]:
    """Start a cluster that one test may harm. Takes the options of `ThreeBrokers`."""
    with ExitStack() as started:

        def start(*arguments: Any, **options: Any) -> ThreeBrokers:
            try:
                return started.enter_context(ThreeBrokers(*arguments, **options))
            except BrokerUnavailableError as error:
                skip_outside_ci(str(error))

        yield start


@pytest.fixture(scope="session")
def data_dir() -> Path:
    """The folder of real rating sets."""
    folder = os.environ.get("SKETCHCF_DATA")
    if not folder:
        skip_outside_ci("Set SKETCHCF_DATA to the folder of real rating sets.")
    if not Path(folder).is_dir():
        pytest.fail(f"SKETCHCF_DATA is {folder}, which is not a folder.", pytrace=False)
    return Path(folder)
