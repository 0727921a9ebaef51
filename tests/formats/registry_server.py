"""confluent-kafka's test registry, served over HTTP so that the real client, and its failures, are tested.

It is as strict about `format` as the strictest server, by their sources:
- Only Protobuf has `serialized`. For the others, Confluent's server answers 500, and Apicurio's 400 for Avro.
- Without it, Protobuf comes as source text.
- The route by subject and version ignores it, as in Confluent's older releases.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError


class RegistryServer:
    """Writers register schemas with `client`. Set `failure` to an HTTP status, or to "hang up"."""

    def __init__(self) -> None:
        self.client = SchemaRegistryClient.new_client({"url": "mock://"})
        self.failure: int | str | None = None
        self.gives_descriptors = True
        self.authorizations: list[str | None] = []  # one for each request
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                registry.authorizations.append(self.headers["Authorization"])
                if registry.failure == "hang up":
                    return
                status, answer = registry._answer(self.path)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _answer(self, target: str) -> tuple[int, Any]:
        if isinstance(self.failure, int):
            return self.failure, {"error_code": self.failure, "message": "failed"}
        url = urlsplit(target)
        try:
            match url.path.split("/")[1:]:
                case ["schemas", "ids", number]:
                    serialized = parse_qs(url.query).get("format") == ["serialized"]
                    return self._formatted(self.client.get_schema(int(number)).to_dict(), serialized)
                case ["subjects", subject, "versions", version]:
                    return self._formatted(self.client.get_version(unquote(subject), int(version)).to_dict())
        except SchemaRegistryError:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _formatted(self, schema: dict[str, Any], serialized: bool = False) -> tuple[int, Any]:
        if schema.get("schemaType") != "PROTOBUF":
            if serialized:
                return 500, {"error_code": 500, "message": "Format not supported: serialized"}
        elif not (serialized and self.gives_descriptors):
            schema["schema"] = 'syntax = "proto3";\nmessage StandIn {}\n'
        if schema.get("schemaType") == "AVRO":  # servers leave the default out
            del schema["schemaType"]
        return 200, schema

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
