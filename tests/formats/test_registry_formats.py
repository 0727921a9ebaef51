import base64
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from google.protobuf import descriptor_pb2, text_format

from sketchcf.events.times import SECOND
from stream.errors import StreamError
from stream.input.decoded import DecoderUnavailable
from stream.input.formats import FormatSettings, make_decoder
from stream.input.formats.settings import REGISTRY_FORMATS
from tests.formats.support import AVRO_RATING, NOW, causes, change, decode, protobuf_class, rows, writer

RATING = {"user": "u1", "item": "007", "rating": 0.0, "timestamp": 1_700_000_000}
ROW = tuple(RATING.values())


@pytest.mark.parametrize("kind", REGISTRY_FORMATS)
def test_good_records_are_read_and_bad_ones_rejected(registry, kind):
    good = writer(registry.client, kind)(RATING)
    other = writer(registry.client, "json-schema" if kind == "avro" else "avro")(RATING)
    records = [good, good[:9], b'{"user": 1}', b"\0\0\1\0\0" + good[5:], other, None, good]
    batch = decode(records, format=kind, registry_url=registry.url)
    assert rows(batch.events) == [ROW, ROW]
    assert list(causes(batch)) == [1, 2, 3, 4, 5]
    assert "zero byte and schema ID" in causes(batch)[2]
    assert "schema 65536, which the registry does not have" in causes(batch)[3]
    assert f"not {kind}" in causes(batch)[4]


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def test_avro_with_nesting_logical_types_and_two_schemas(registry):
    schema = avro_record(
        "Vote",
        who=["null", avro_record("Who", id="long")],
        item="string",
        rating={"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1},
        timestamp={"type": "long", "logicalType": "timestamp-millis"},
    )
    vote = {"item": "a", "rating": Decimal("4.5"), "timestamp": datetime.fromtimestamp(1000, UTC)}
    old = writer(registry.client, "avro", schema, "votes")
    newer = schema | {"fields": [{"name": "note", "type": "string", "default": ""}, *schema["fields"]]}
    new = writer(registry.client, "avro", newer, "votes")
    records = [old(vote | {"who": {"id": 1}}), new(vote | {"who": {"id": 2}}), new(vote | {"who": None})]
    batch = decode(records, format="avro", registry_url=registry.url, user_field="who.id")
    assert rows(batch.events) == [("1", "a", 4.5, 1000), ("2", "a", 4.5, 1000)]
    assert causes(batch) == {2: "who.id is missing or empty"}


def test_avro_records_read_together_stay_apart(registry):
    write = writer(registry.client, "avro")
    good = [write(RATING | {"user": f"u{number}"}) for number in range(600)]
    decoder = make_decoder(FormatSettings(format="avro", registry_url=registry.url))

    def read(records):
        batch = decoder.decode(records, None, np.full(len(records), NOW * SECOND))
        return [row[0] for row in rows(batch.events)], list(causes(batch))

    users = [f"u{number}" for number in range(600)]
    assert read(good) == (users, [])
    assert decoder._together(good) is not None
    for cut in range(6, len(good[1])):
        # What one record lacks, or has too much of, must not pass to another.
        assert read([good[0], good[1][:cut], good[1][:5] + good[1][cut:], good[3]])[0] == ["u0", "u3"]
        assert read([good[0], good[1][:cut]]) == (["u0"], [1])
    assert read([good[0] + good[1][5:], good[2]]) == (["u0", "u2"], [])


def register(registry, subject, text, kind, *imports):
    """The header of a new schema's records."""
    references = [SchemaReference(name, name, 1) for name in imports]
    return b"\0" + registry.client.register_schema(subject, Schema(text, kind, references)).to_bytes(4, "big")


def test_avro_with_references_that_share_one_and_an_ill_typed_default(own_registry):
    schemas = [
        (avro_record("shop.Id", id="long"), []),
        (avro_record("shop.User", key="shop.Id"), ["shop.Id"]),
        (avro_record("shop.Item", key="shop.Id"), ["shop.Id"]),
        (avro_record("shop.Vote", user="User", item="Item", rating="double"), ["shop.User", "shop.Item"]),
    ]
    schemas[-1][0]["fields"][-1]["default"] = None
    for schema, imports in schemas:
        header = register(own_registry, schema["name"], json.dumps(schema), "AVRO", *imports)
    # A union of named types, as for a topic with several kinds of event.
    union = register(own_registry, "union", '["null", "shop.Vote"]', "AVRO", "shop.Vote")
    data = io.BytesIO()
    fastavro.schemaless_writer(
        data, avro_record("Flat", a="long", b="long", c="double"), {"a": 7, "b": 8, "c": 2}
    )
    records = [header + data.getvalue(), union + b"\2" + data.getvalue()]
    decoder = make_decoder(
        FormatSettings(
            format="avro", registry_url=own_registry.url, user_field="user.key.id", item_field="item.key.id"
        )
    )
    assert rows(decoder.decode(records, None, np.full(2, NOW * SECOND)).events) == [("7", "8", 2, NOW)] * 2
    assert len(decoder._together(records)) == 2


def test_a_schema_that_cannot_be_parsed_rejects_only_its_records(own_registry):
    bad = register(own_registry, "bad", json.dumps(avro_record("Vote", user="Nowhere")), "AVRO")
    good = writer(own_registry.client, "avro")(RATING)
    batch = decode([bad + b"a", good], format="avro", registry_url=own_registry.url)
    assert rows(batch.events) == [ROW]
    assert "Nowhere" in causes(batch)[0]


def test_debezium_in_avro(registry):
    source = avro_record("Source", ts_ms="long")
    schema = avro_record(
        "Change", before=["null", AVRO_RATING], after=["null", "Rating"], source=source, op="string"
    )
    write = writer(registry.client, "avro", schema, "changes")
    records = [write(change("c", RATING)), write(change("d", None, RATING)), None]
    batch = decode(records, format="debezium", registry_url=registry.url)
    assert [row[:3] for row in rows(batch.events)] == [("u1", "007", 0), ("u1", "007", "unrate")]
    assert (batch.rejections, batch.ignored) == ([], 1)


def test_user_from_an_avro_key(registry):
    key = writer(registry.client, "avro", "long", "keys")(42)
    batch = decode([RATING], [key], registry_url=registry.url, user_from_key=True, key_format="registry")
    assert rows(batch.events) == [("42", *ROW[1:])]


ACTOR = """
name: "actor.proto" package: "shop" syntax: "proto3"
message_type { name: "Actor" field { name: "id" number: 1 type: TYPE_INT64 } }
"""
VISIT = """
name: "visit.proto" package: "shop" syntax: "proto3"
dependency: ["actor.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
enum_type { name: "Kind" value { name: "VIEW" number: 0 } value { name: "REVIEW" number: 1 } }
message_type { name: "Other" }
message_type { name: "Outer" nested_type {
  name: "Visit"
  field { name: "actor" number: 1 type: TYPE_MESSAGE type_name: ".shop.Actor" }
  field { name: "item" number: 2 type: TYPE_STRING }
  field { name: "rating" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.FloatValue" }
  field { name: "timestamp" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "event" number: 5 type: TYPE_ENUM type_name: ".shop.Kind" }
} }
"""


def test_protobuf_with_imports_nested_messages_enums_and_standard_types(own_registry):
    write = writer(own_registry.client, "protobuf", protobuf_class("shop.Outer.Visit", ACTOR, VISIT))
    visit = {"actor": {"id": 0}, "item": "a"}
    review = visit | {"event": "REVIEW", "timestamp": {"seconds": 1_700_000_000, "nanos": SECOND // 2}}
    batch = decode(
        [write(visit), write(review | {"rating": {"value": 0}}), write(review), write({"item": "a"})],
        format="protobuf",
        registry_url=own_registry.url,
        user_field="actor.id",
        event_rating=("view=1", "review=rate"),
    )
    assert rows(batch.events) == [("0", "a", 1, NOW), ("0", "a", 0, 1_700_000_000.5)]
    assert causes(batch) == {2: "rating is missing or null", 3: "actor.id is missing or empty"}


# All that Confluent's server has built in.
STANDARD_FILES = [
    "confluent/meta.proto",
    "confluent/type/decimal.proto",
    *map("google/type/{}.proto".format, ["calendar_period", "color", "date", "datetime", "dayofweek"]),
    *map(
        "google/type/{}.proto".format, ["decimal", "expr", "fraction", "interval", "latlng", "money", "month"]
    ),
    *map("google/type/{}.proto".format, ["phone_number", "postal_address", "quaternion", "timeofday"]),
    *map("google/protobuf/{}.proto".format, ["any", "api", "descriptor", "duration", "empty", "field_mask"]),
    *map("google/protobuf/{}.proto".format, ["source_context", "struct", "timestamp", "type", "wrappers"]),
]


def decimal_vote(registry, imports, decimal):
    """The start of a record of user u and item i, up to the bytes of its rating."""
    text = f"""syntax: "proto3" dependency: {imports} message_type {{
      name: "Vote"
      field {{ name: "user" number: 1 type: TYPE_STRING }}
      field {{ name: "item" number: 2 type: TYPE_STRING }}
      field {{ name: "rating" number: 3 type_name: "{decimal}" }}
    }}"""
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString()
    return register(registry, "votes", base64.b64encode(file).decode(), "PROTOBUF") + b"\0\n\1u\x12\1i\x1a"


@pytest.mark.parametrize(
    ("decimal", "data"),
    [("google.type.Decimal", b"\5\n\x034.5"), ("confluent.type.Decimal", b"\5\n\1\x2d\x18\1")],
)
def test_protobuf_with_the_files_that_registries_have_built_in(own_registry, decimal, data):
    record = decimal_vote(own_registry, STANDARD_FILES, decimal) + data
    batch = decode([record], format="protobuf", registry_url=own_registry.url)
    assert (rows(batch.events), causes(batch)) == ([("u", "i", 4.5, NOW)], {})


def test_protobuf_imports_only_standard_files_without_a_reference(own_registry):
    record = decimal_vote(own_registry, ["google/rpc/status.proto"], "google.rpc.Status") + b"\0"
    batch = decode([record], format="protobuf", registry_url=own_registry.url)
    assert "imports 'google/rpc/status.proto' without a reference" in causes(batch)[0]


def test_a_registry_without_descriptors_rejects_nothing(own_registry):
    own_registry.gives_descriptors = False
    record = writer(own_registry.client, "protobuf")(RATING)
    with pytest.raises(DecoderUnavailable, match="format=serialized"):
        decode([record], format="protobuf", registry_url=own_registry.url)


def test_a_protobuf_time_that_was_never_set_is_the_time_of_arrival(own_registry):
    record = writer(own_registry.client, "protobuf")({"user": "u", "item": "i"})
    assert rows(decode([record], format="protobuf", registry_url=own_registry.url).events) == [
        ("u", "i", 0, NOW)
    ]


@pytest.mark.parametrize("failure", ["hang up", 401, 404, 503])
def test_an_outage_rejects_nothing_and_names_no_secret(own_registry, failure):
    settings = FormatSettings(
        format="avro", registry_url=own_registry.url, registry_user="me", registry_password="hunter2"
    )
    decoder = make_decoder(settings)
    arguments = [writer(own_registry.client, "avro")(RATING)], None, np.array([NOW * SECOND])
    own_registry.failure = failure
    with pytest.raises(DecoderUnavailable, match=own_registry.url) as outage:
        decoder.decode(*arguments)
    assert "hunter2" not in f"{outage.value} {settings}"
    own_registry.failure = None
    assert rows(decoder.decode(*arguments).events) == [ROW]
    own_registry.failure = failure  # a schema is fetched once
    assert rows(decoder.decode(*arguments).events) == [ROW]
    assert own_registry.authorizations == ["Basic " + base64.b64encode(b"me:hunter2").decode()] * 2


def test_a_password_in_the_url_is_not_shown(own_registry):
    own_registry.failure = "hang up"
    with pytest.raises(DecoderUnavailable) as outage:
        decode([b"\0\0\0\0\1a"], format="avro", registry_url=own_registry.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(outage.value)


def test_an_unknown_schema_is_asked_for_once(own_registry):
    assert len(decode([b"\0\0\0\0\7a"] * 100, format="avro", registry_url=own_registry.url).rejections) == 100
    assert len(own_registry.authorizations) == 1


def test_a_wrong_client_option_is_named(own_registry):
    with pytest.raises(StreamError, match="timeuot"):
        decode([], format="avro", registry_url=own_registry.url, registry_option=("timeuot=5",))
