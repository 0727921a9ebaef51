import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from scripts import broker as script
from tests.support.broker import secure_listener, skip_outside_ci
from tests.support.cluster import QUICK_FAILOVER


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


def test_three_brokers_copy_only_what_asks_for_it_and_refill_a_lost_disk(three_brokers):
    kafka = three_brokers(QUICK_FAILOVER)
    admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
    for future in admin.create_topics([NewTopic("stock", 1), NewTopic("copied", 1, 3)]).values():
        future.result()
    producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    producer.produce("copied", b"kept")
    assert producer.flush(60) == 0
    assert len(kafka.metadata().topics["stock"].partitions[0].replicas) == 1

    node = kafka.leader("copied")
    node.lose_disk()
    assert not node.running and not (node.directory / "data").exists()
    node.start()
    kafka.wait_in_sync()
    assert any(b"kept" in it.read_bytes() for it in node.directory.glob("data/copied-0/*.log"))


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
