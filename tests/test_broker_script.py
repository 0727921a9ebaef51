import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from scripts import broker as script
from tests.support.broker import secure_listener, skip_outside_ci


def test_committed_records_survive_a_crash(own_broker):
    broker = own_broker()
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": "writer"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("notes", b"kept")
    producer.commit_transaction(60)
    del producer

    broker.kill()
    assert not script.is_listening(broker.port)
    broker.restart()

    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "reader"})
    consumer.assign([TopicPartition("notes", 0, 0)])
    values = [message.value() for message in consumer.consume(1, 60)]
    consumer.close()
    assert values == [b"kept"]


def test_secure_listener_takes_scram_over_tls(own_broker, tmp_path):
    listener = secure_listener(tmp_path)
    own_broker(**listener.broker_options)
    admin = AdminClient({"bootstrap.servers": listener.address, **listener.client_settings})
    nodes = admin.list_topics(timeout=60).brokers.values()
    assert [f"{node.host}:{node.port}" for node in nodes] == [listener.address]


def test_script_serves_until_terminated():
    try:
        if not script.docker_is_running():
            script.kafka_jars()
    except script.BrokerUnavailableError as error:
        skip_outside_ci(str(error))
    command = [sys.executable, script.__file__, "--port", "0", "--heap", "256m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().rpartition(":")[2])
            assert script.is_listening(port)
            with pytest.raises(script.BrokerError, match=f"port {port} is already in use"):
                script.Broker(port=port).__enter__()
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not script.is_listening(port)


def test_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(script.BrokerUnavailableError, match="`java` was not found"):
        script.Broker(docker=False).__enter__()
