"""A broker that wants SASL/SCRAM over TLS, and grants only the ACLs that docs/security.md lists."""

import json
import os
import re
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from scripts.broker import Broker, BrokerUnavailableError
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, patiently
from stream.kafka.reader import Reader
from stream.kafka.settings import ClusterSettings
from tests.api.support import TOKEN, rating_events
from tests.deploy.support import CHECKOUT
from tests.deploy.tokens import LIFE
from tests.operations.support import run
from tests.support.broker import secure_listener, skip_outside_ci
from tests.support.checks import lists_in
from tests.support.pipeline import Pipeline, run_cli, wait_until

PASSWORD, HASH_KEY = "the-kafka-password", "the-secret-hash-key"
AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # the plain listener, through which the test administers
}
OAUTH = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";'
    ),
    # So that a connection ends with its token.
    "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 60_000,
}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The address for administering, and the listener for workers."""
    listener = secure_listener(tmp_path_factory.mktemp("secured"), "sketchcf", PASSWORD)
    listener.broker_options["properties"] |= AUTHORIZER | OAUTH
    try:
        with Broker(**listener.broker_options) as broker:
            yield broker.address, listener
    except BrokerUnavailableError as error:
        skip_outside_ci(str(error))


def environment(listener, password=PASSWORD):
    settings = listener.client_settings | {"sasl.password": password}
    variables = {f"SKETCHCF_KAFKA_{name.upper().replace('.', '_')}": it for name, it in settings.items()}
    return os.environ | variables | {"SKETCHCF_API_TOKEN": TOKEN, "SKETCHCF_HASH_KEY": HASH_KEY}


def grant_documented_acls(pipeline, heading):
    names = {"ratings": pipeline.input, "similarities": pipeline.output, "items": f"items-{pipeline.name}"}
    table = (CHECKOUT / "docs/security.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(
        r"^\| (Topic|Group|TransactionalId) \| `(\S+)`( \(prefix\))? \| ([\w, ]+) \|", table, re.M
    )

    def constant(name):
        return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()

    acls = [
        AclBinding(
            ResourceType[constant(kind)],
            names.get(name) or name.replace("sketchcf", pipeline.name),
            ResourcePatternType.PREFIXED if prefix else ResourcePatternType.LITERAL,
            "User:sketchcf",
            "*",
            AclOperation[constant(operation)],
            AclPermissionType.ALLOW,
        )
        for kind, name, prefix, operations in rows
        for operation in operations.split(", ")
    ]
    for granted in pipeline.admin.create_acls(acls).values():
        granted.result()


def operate(pipeline, listener, *arguments):
    """A command's JSON, with the workers' login."""
    login = [f"--kafka-option={name}={it}" for name, it in listener.client_settings.items()]
    return json.loads(
        run(*arguments, "--brokers", listener.address, "--name", pipeline.name, *login, "--json").stdout
    )


def make_missing_topics(pipeline, *options):
    for plan in json.loads(run_cli("topics", *pipeline.options()[2:], *options, "--json").stdout):
        if not pipeline.partitions(plan["name"]):
            pipeline.create_topic(plan["name"], plan["partitions"], **plan["config"])


def test_the_documented_acls_suffice_on_topics_made_in_advance(secured, tmp_path):
    plain, listener = secured
    with Pipeline(plain, tmp_path) as pipeline:
        # A short lag brings on the chores that otherwise wait for hours.
        options = "--partitions", 2, "--compaction-lag", "9s", "--replication-factor", 1
        make_missing_topics(pipeline, *options)
        pipeline.create_topic(items := f"items-{pipeline.name}", 1, cleanup_policy="compact")
        options += "--brokers", listener.address, "--api-port", 0, "--items", items
        options += "--neighbors", 200  # for which these ACLs do not let it make room
        denied = pipeline.start(*options, env=environment(listener))
        assert denied.wait() == 1
        assert "docs/security.md lists the ACLs" in denied.log()

        grant_documented_acls(pipeline, "ACLs")
        worker = pipeline.start(*options, env=environment(listener))
        pipeline.send([*rating_events(), b"not JSON"])
        pipeline.settle()
        assert pipeline.lists().keys() == {str(event["user"]) for event in rating_events()}
        assert len(pipeline.rejected()) == 1
        assert worker.wait_ready().metrics()["catalog_up"]
        assert operate(pipeline, listener, "status")["verdict"] == "healthy"
        assert operate(pipeline, listener, "erase", "a/b", "--wait")["stage"] == "published"
        assert operate(pipeline, listener, "rejected", "--replay")["still_rejected"] == 1
        consumer, events = pipeline.consumer(), pipeline.partitions(f"{pipeline.name}-events")[0]
        wait_until(
            lambda: consumer.get_watermark_offsets(events, 30)[0], "applied events to be deleted", pause=0.5
        )
        consumer.close()
        told = worker.get("/metrics").text
        assert worker.stop() == 0
        told += (
            worker.log() + denied.log() + "".join(path.read_text() for path in worker.state.glob("*.json"))
        )
        assert ["takes too small" in it for it in worker.log().splitlines() if "AUTHORIZATION" in it] == [
            True
        ]
        assert not [secret for secret in (PASSWORD, HASH_KEY, TOKEN) if secret in told]


def test_the_documented_acls_suffice_for_shards_resharding_and_export(secured, tmp_path):
    plain, listener = secured
    with Pipeline(plain, tmp_path) as pipeline:
        variables, login = environment(listener), ("--brokers", listener.address, "--name", pipeline.name)
        options = "--partitions", 4, "--replication-factor", 1, "--shards", 2
        make_missing_topics(pipeline, *options)
        grant_documented_acls(pipeline, "ACLs")
        workers = [
            pipeline.start(*options, *login, "--shard", it, "--no-api", env=variables) for it in (0, 1)
        ]
        pipeline.send(rating_events())
        pipeline.settle()
        assert pipeline.lists().keys() == {str(event["user"]) for event in rating_events()}
        assert [worker.stop() for worker in workers] == [0, 0]
        assert not [worker for worker in workers if "AUTHORIZATION" in worker.log()]
        exported = run_cli("export", tmp_path / "lists.jsonl", *login, env=variables)
        assert exported.returncode == 0, exported.stderr
        assert lists_in(tmp_path / "lists.jsonl") == pipeline.lists()

        assert "lists the ACLs" in run_cli("reshard", *login, "--shards", 3, env=variables).stderr
        grant_documented_acls(pipeline, "For resharding")
        resharded = run_cli("reshard", *login, "--shards", 3, env=variables)
        assert "in place of 2" in resharded.stdout, resharded.stderr
        wait_until(lambda: not pipeline.partitions(f"{pipeline.name}-exchange-2"), "the old topic to go", 10)
        assert len(pipeline.partitions(f"{pipeline.name}-exchange-3")) == 3

        with pytest.raises(StreamError, match="lists the ACLs"):
            operate(pipeline, listener, "teardown", "--yes")
        grant_documented_acls(pipeline, "For teardown")
        fates = [it["fate"] for it in operate(pipeline, listener, "teardown", "--yes")]
        assert fates == ["deleted"] * 11 + ["kept: input"]


def test_a_wrong_password_gives_one_error_that_does_not_hold_it(secured, tmp_path):
    _, listener = secured
    options = "--brokers", listener.address, "--state", tmp_path, "--api-port", 0, "--metrics-port", 0
    result = run_cli("worker", *options, env=environment(listener, "a-wrong-password"))
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1
    assert "refused the login" in line
    assert "a-wrong-password" not in line


def authority(listener):
    return f"ssl.ca.location={listener.client_settings['ssl.ca.location']}"


def test_clients_outlive_their_tokens_and_a_failure_to_renew_one(secured, tmp_path, caplog):
    """A whole worker would take 20 s, since making each of its clients takes a second."""
    plain, listener = secured
    outage = tmp_path / "outage"
    with Pipeline(plain, tmp_path, input_partitions=0) as pipeline:
        grant_documented_acls(pipeline, "ACLs")
        pipeline.create_topic(topic := pipeline.output, 1)
        options = authority(listener), f"sasl.oauthbearer.config={outage}"
        callback = f"{CHECKOUT}/tests/deploy/tokens.py:brief"
        cluster = Cluster(ClusterSettings(listener.address, kafka_option=options, oauth_callback=callback))
        producer, partition = cluster.producer({}), (topic, 0)
        with closing(Reader(cluster, f"{pipeline.name}-sketch", "")) as reader:

            def passed_on(value):
                (start,) = patiently(lambda: cluster.ends([partition], stable=False)).values()
                producer.produce(topic, value)
                assert producer.flush(20) == 0
                return [it.value() for it in reader.between(partition, start, start + 1)]

            assert passed_on(b"before") == [b"before"]
            outage.touch()
            time.sleep(LIFE)  # so that no token of those connections is good any more
            assert passed_on(b"after") == [b"after"]
    assert "ConnectionError: the issuer is down" in " ".join(
        getattr(it, "cause", "") for it in caplog.records
    )


@pytest.mark.parametrize(
    ("callback", "more", "cause"),
    [
        ("tests.deploy.tokens:nameless", (), "refused the login"),
        ("tests.deploy.tokens:failing", (), "failed: PermissionError: no credentials"),
        ("tests.deploy.tokens:in_milliseconds", (), "future time in Unix seconds"),
        ("tests.deploy.tokens:bare", (), r"must return \(token, expiry"),
        ("tests.deploy.tokens:missing", (), "cannot load .* no attribute 'missing'"),
        ("tokens.py", (), "must be FILE.py:FUNCTION"),
        ("tests.deploy.tokens:bare", ("--kafka-option", "security.protocol=SSL"), "with SASL"),
    ],
)
def test_a_bad_token_callback_gives_its_cause(secured, callback, more, cause):
    login = "--brokers", secured[1].address, "--kafka-option", authority(secured[1])
    with pytest.raises(StreamError, match=cause) as raised:
        run("status", *login, "--oauth-callback", callback, *more)
    assert "the-token" not in str(raised.value)


@pytest.mark.parametrize("name", ["acks", "isolation.level", "enable.auto.commit", "topic.auto.offset.reset"])
def test_a_setting_that_would_break_a_promise_is_refused_from_any_source(name, tmp_path, monkeypatch):
    def refused(**source):
        with pytest.raises(StreamError, match=f"{name} cannot be changed"):
            ClusterSettings("127.0.0.1:1", **source).client_config()

    (tmp_path / "kafka.properties").write_text(f"{name}=0\n")
    refused(kafka_config=tmp_path / "kafka.properties")
    refused(kafka_option=(f"{name}=0",))
    monkeypatch.setenv(f"SKETCHCF_KAFKA_{name.upper().replace('.', '_')}", "0")
    refused()
