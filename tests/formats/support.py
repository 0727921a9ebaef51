"""Records in every topic format, and plain views of what decoding gives."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from sketchcf.events.checks import OPS, Events
from sketchcf.events.times import SECOND
from stream.input.decoded import Decoded
from stream.input.formats import FormatSettings, make_decoder

NOW = 1_750_000_000
AVRO_RATING = {
    "type": "record",
    "name": "Rating",
    "fields": [
        {"name": "user", "type": "string"},
        {"name": "item", "type": "string"},
        {"name": "rating", "type": ["null", "double"], "default": None},
        {"name": "timestamp", "type": "long"},
    ],
}
JSON_RATING = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Rating", "type": "object"}
PROTOBUF_RATING = """
name: "rating.proto" package: "shop" syntax: "proto3"
message_type {
  name: "Rating"
  field { name: "user" number: 1 type: TYPE_STRING }
  field { name: "item" number: 2 type: TYPE_STRING }
  field { name: "rating" number: 3 type: TYPE_DOUBLE }
  field { name: "timestamp" number: 4 type: TYPE_INT64 }
}
"""


def encoded(record: Any) -> bytes | None:
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


def decode(records: list[Any], keys: list[bytes | None] | None = None, **settings: Any) -> Decoded:
    decoder = make_decoder(FormatSettings(**settings))
    return decoder.decode(list(map(encoded, records)), keys, np.full(len(records), NOW * SECOND))


def rows(events: Events) -> list[tuple[str, str, float | str, float]]:
    """User, item, the rating or else the op, and the time in seconds."""
    ops = [list(OPS)[op] for op in events.ops]
    what = [rating if op == "rate" else op for op, rating in zip(ops, events.ratings.tolist(), strict=True)]
    seconds = [time / SECOND for time in events.times.tolist()]
    return list(zip(events.users.to_text(), events.items.to_text(), what, seconds, strict=True))


def causes(batch: Decoded) -> dict[int, str]:
    return {rejection.position: rejection.message for rejection in batch.rejections}


def change(op: str, after: Any = None, before: Any = None, seconds: int = NOW - 100) -> dict[str, Any]:
    """A Debezium change event."""
    return {"before": before, "after": after, "source": {"ts_ms": seconds * 1000}, "op": op, "ts_ms": 1}


def protobuf_class(name: str, *files: str) -> Any:
    """A message class from file descriptors in text form, each after those that it imports."""
    pool = descriptor_pool.DescriptorPool()
    for standard in "timestamp", "wrappers":
        file = descriptor_pool.Default().FindFileByName(f"google/protobuf/{standard}.proto")
        pool.AddSerializedFile(file.serialized_pb)
    for file in files:
        pool.Add(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def writer(client: Any, kind: str, schema: Any = None, topic: str = "") -> Callable[[Any], bytes]:
    """Confluent's serializer for a registry format, by default with the schema of a plain rating."""
    context = SerializationContext(topic or kind, MessageField.VALUE)
    conf = {"subject.name.strategy": lambda context, name: f"{context.topic}-value"}
    if kind == "protobuf":
        message = schema or protobuf_class("shop.Rating", PROTOBUF_RATING)
        serialize = ProtobufSerializer(message, client, conf)
        return lambda record: serialize(message(**record), context)
    if kind == "avro":
        serialize = AvroSerializer(client, json.dumps(schema or AVRO_RATING), conf=conf)
    else:
        serialize = JSONSerializer(json.dumps(schema or JSON_RATING), client, conf=conf)
    return lambda record: serialize(record, context)
