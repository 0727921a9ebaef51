"""What FastAPI cannot put in the OpenAPI document by itself: bodies and answers, which are msgspec types."""

from typing import Any

import msgspec

from stream.api.messages import Problem
from stream.api.routes import ROUTES

_REFUSALS = {
    400: "The request is not valid.",
    401: "The bearer token is missing or wrong.",
    403: "The server has no token, and the Host header is not a loopback name.",
    404: "A user is unknown.",
    408: "The body took too long to arrive.",
    413: "The body is too large.",
    429: "Too many queries are waiting.",
    500: "A stored record is damaged.",
    503: "The sketches are being restored, or the catalog is being read.",
}


def complete_document(document: dict[str, Any]) -> None:
    schemas: dict[str, Any] = {}
    token = {"type": "http", "scheme": "bearer"}
    document["components"] = {"schemas": schemas, "securitySchemes": {"token": token}}

    def content(kind: Any) -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        schemas.update(_without_tuples(named))
        return {"content": {"application/json": {"schema": schema}}}

    refusals = {str(status): {"description": it, **content(Problem)} for status, it in _REFUSALS.items()}
    for route in ROUTES:
        operation = document["paths"][route.path][route.method.lower()]
        operation["responses"] = {"200": {"description": "The answer.", **content(route.result)}, **refusals}
        operation["security"] = [{"token": []}]
        if route.method == "POST":
            operation["requestBody"] = {"required": True, **content(route.question)}


def _without_tuples(schema: Any) -> Any:
    """Many OpenAPI tools stumble over `prefixItems`. The only tuples here are pairs of numbers."""
    if isinstance(schema, list):
        return list(map(_without_tuples, schema))
    if not isinstance(schema, dict):
        return schema
    if "prefixItems" in schema:
        schema["items"] = schema.pop("prefixItems")[0]
    return {key: _without_tuples(value) for key, value in schema.items()}
