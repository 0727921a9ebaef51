"""The FastAPI application. Importing it takes a while, so a worker puts that off until it has restored."""

import functools
import logging
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any
from urllib.parse import parse_qs

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from sketchcf.results import UnknownUserError
from sketchcf.sketch import FormatError
from stream.api.backend import Backend
from stream.api.guard import DOCUMENT_PATH
from stream.api.openapi import describe, schemas
from stream.api.refusals import Refusal
from stream.api.routes import ROUTES, Route
from stream.errors import StreamError

log = logging.getLogger(__name__)

_SMALL_BODY_BYTES = 64 * 1024
_MAX_PARAMETERS = 2000
_LONGEST_CAUSE = 2000
# Newer releases of FastAPI trace requests when the environment has OpenTelemetry settings. URLs hold IDs.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def build_application(backend: Backend) -> FastAPI:
    application = FastAPI(
        title="sketchcf",
        summary="Neighbors, predictions and recommendations from min-hash sketches of ratings.",
        version=version("sketchcf"),
        openapi_url=DOCUMENT_PATH,
        docs_url=None,  # both pages would run scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={Refusal: _refused, HTTPException: _not_routed},
        telemetry=_NO_TELEMETRY,
    )
    for route in ROUTES:
        name = route.answer.__name__
        application.add_api_route(
            route.path,
            _endpoint(route, backend),
            methods=[route.method],
            name=name,
            operation_id=name,
            summary=route.answer.__doc__,
            openapi_extra=describe(route),
        )
    # FastAPI keeps the document that it returns here, and knows only Pydantic's schemas.
    application.openapi()["components"] = {
        "schemas": schemas(),
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return application


def _endpoint(route: Route, backend: Backend) -> Callable[[Request], Awaitable[Response]]:
    def answer(query: bytes, body: bytes) -> bytes:
        try:
            return msgspec.json.encode(route.answer(backend.queries(), _question(route, query, body)))
        except UnknownUserError as error:
            raise Refusal(404, str(error), error.args[0]) from None
        except (FormatError, UnicodeError) as error:  # kinds of ValueError, but not the caller's doing
            cause = str(error) if isinstance(error, FormatError) else "a stored ID is not UTF-8"
            log.error("a query met damaged state", extra={"cause": cause})
            raise Refusal(500, cause) from None
        except (ValueError, msgspec.DecodeError) as error:
            raise Refusal(400, str(error)[:_LONGEST_CAUSE]) from None
        except StreamError:
            raise Refusal(503, "no answers for now: the state cannot be read") from None

    async def endpoint(request: Request) -> Response:
        body = await request.body()
        lane = backend.bulk if route.bulk or len(body) > _SMALL_BODY_BYTES else backend.quick
        encoded = await lane.run(functools.partial(answer, request.scope["query_string"], body))
        return Response(encoded, media_type="application/json")

    return endpoint


def _question(route: Route, query: bytes, body: bytes) -> Any:
    try:
        return _decoded(route, query, body)
    except UnicodeError:
        raise Refusal(400, "the request is not UTF-8 text") from None


def _decoded(route: Route, query: bytes, body: bytes) -> Any:
    """msgspec stops at the first thing that does not fit, so a hostile body is never built in memory."""
    if route.method == "POST":
        if query:
            raise ValueError("a POST takes its parameters as a JSON body, not in the URL")
        return msgspec.json.decode(body, type=route.question)
    # Strictly: with replacement characters, broken text would name some other user.
    given = parse_qs(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_PARAMETERS)
    fields = {name: it if name == "exclude" or len(it) > 1 else it[0] for name, it in given.items()}
    return msgspec.convert(fields, route.question, strict=False)


async def _refused(request: Request, refusal: Refusal) -> Response:
    return Response(refusal.body, refusal.status, refusal.headers, "application/json")


async def _not_routed(request: Request, error: HTTPException) -> Response:
    refusal = Refusal(error.status_code, f"{error.detail.lower()}; {DOCUMENT_PATH} lists the routes")
    if methods := [route.method for route in ROUTES if route.path == request.scope["path"]]:
        refusal.headers = {"allow": ", ".join(methods)}
    return await _refused(request, refusal)
