"""The OpenAPI document's content, taken from the very types that decode requests and encode answers."""

from typing import Any

import msgspec

from stream.api.messages import Problem
from stream.api.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/{name}"
_REFUSALS = {
    400: "The request is not valid.",
    401: "The bearer token is missing or wrong.",
    403: "The server has no token, and the Host header is not a loopback name.",
    404: "A user is unknown.",
    408: "The body took too long to arrive.",
    413: "The body is too large.",
    429: "Too many queries are waiting.",
    500: "A stored record is damaged.",
    503: "The sketches are being restored.",
}


def schemas() -> dict[str, Any]:
    bodies = [route.question for route in ROUTES if route.method == "POST"]
    results = [route.result for route in ROUTES]
    _, found = msgspec.json.schema_components([Problem, *bodies, *results], ref_template=_REFERENCE)
    return _without_tuples(found)


def _without_tuples(schema: Any) -> Any:
    """Many OpenAPI tools stumble over `prefixItems`. The only tuples here are pairs of numbers."""
    if isinstance(schema, list):
        return list(map(_without_tuples, schema))
    if not isinstance(schema, dict):
        return schema
    if "prefixItems" in schema:
        schema["items"] = schema.pop("prefixItems")[0]
    return {key: _without_tuples(value) for key, value in schema.items()}


def describe(route: Route) -> dict[str, Any]:
    responses = {str(status): {"description": it, **_content(Problem)} for status, it in _REFUSALS.items()}
    operation = {"responses": {"200": _content(route.result), **responses}, "security": [{"token": []}]}
    if route.method == "POST":
        return {**operation, "requestBody": {"required": True, **_content(route.question)}}
    (question,) = msgspec.json.schema_components([route.question])[1].values()
    parameters = [
        {"name": name, "in": "query", "required": name in question["required"], "schema": schema}
        for name, schema in question["properties"].items()
    ]
    return {**operation, "parameters": parameters}


def _content(kind: Any) -> dict[str, Any]:
    (schema,), _ = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    return {"content": {"application/json": {"schema": schema}}}
