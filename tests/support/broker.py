"""Ways for a test to get a real Kafka broker."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pytest

from scripts.broker import FAST_CLEANER, HOST, SINGLE_NODE, Broker, docker_is_running, free_port


def skip_outside_ci(reason: str) -> NoReturn:
    """Skip the test, but fail it in CI, where a skip would pass unnoticed."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def shared_broker() -> Iterator[str]:
    """HOST:PORT of the broker named in the environment, else of one that lasts as long as the block."""
    if address := os.environ.get("SKETCHCF_TEST_BROKERS"):
        yield address
    elif docker_is_running():
        with _kafka_container() as container:
            yield container.get_bootstrap_server()
    else:
        with Broker(properties=FAST_CLEANER, heap="768m") as broker:
            yield broker.address


def _kafka_container() -> Any:
    try:
        from testcontainers.community.kafka import KafkaContainer
    except ImportError:  # its place in older releases
        from testcontainers.kafka import KafkaContainer

    container = KafkaContainer().with_kraft()
    for name, value in (SINGLE_NODE | FAST_CLEANER).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
    return container


@dataclass(frozen=True)
class SecureListener:
    """Both ends of SASL/SCRAM over TLS."""

    broker_options: dict[str, Any]  # for `Broker` or the `own_broker` fixture
    address: str
    client_settings: dict[str, str]  # librdkafka's names


def secure_listener(directory: Path, username: str = "tester", password: str = "secret") -> SecureListener:
    """Make a self-signed certificate in `directory`, and the settings that use it."""
    key, certificate, keystore = (directory / f"{name}.pem" for name in ("key", "certificate", "keystore"))
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    keystore.write_text(key.read_text() + certificate.read_text())
    port = free_port()
    return SecureListener(
        broker_options={
            "directory": directory,
            "listeners": {"SASL_SSL": port},
            "format_arguments": ["--add-scram", f"SCRAM-SHA-512=[name={username},password={password}]"],
            "properties": {
                "sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": keystore,
                "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
            },
        },
        address=f"{HOST}:{port}",
        client_settings={
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": username,
            "sasl.password": password,
            "ssl.ca.location": str(certificate),
        },
    )
