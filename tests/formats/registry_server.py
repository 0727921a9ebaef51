"""confluent-kafka's test registry, served over HTTP so that the real client, and its failures, are tested."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError


class RegistryServer:
    """Writers register schemas with `client`. Set `failure` to an HTTP status, or to "hang up"."""

    def __init__(self) -> None:
        self.client = SchemaRegistryClient.new_client({"url": "mock://"})
        self.failure: int | str | None = None
        self.authorizations: list[str | None] = []  # one for each request
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                registry.authorizations.append(self.headers["Authorization"])
                if registry.failure == "hang up":
                    return
                status, answer = registry._answer(urlsplit(self.path).path)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _answer(self, path: str) -> tuple[int, Any]:
        if isinstance(self.failure, int):
            return self.failure, {"error_code": self.failure, "message": "failed"}
        try:
            match path.split("/")[1:]:
                case ["schemas", "ids", number]:
                    return 200, self.client.get_schema(int(number)).to_dict()
                case ["subjects", subject, "versions", version]:
                    return 200, self.client.get_version(unquote(subject), int(version)).to_dict()
        except SchemaRegistryError:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
