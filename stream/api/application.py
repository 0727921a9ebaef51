"""The FastAPI application. Importing it takes a while, so a worker puts that off until it has restored.

FastAPI parses URLs. Bodies go to msgspec, off the event loop, because it stops at the first value that does
not fit: it refuses 8 MiB of the wrong shape in under 1 ms, where FastAPI takes 4.5 s and 400 MB.
"""

import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, get_origin
from urllib.parse import parse_qs

import msgspec
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sketchcf.results import ShardUnavailable, UnknownUserError
from sketchcf.sketch import FormatError
from stream.api.backend import Backend
from stream.api.guard import DOCUMENT_PATH
from stream.api.messages import Refusal, unavailable
from stream.api.openapi import complete_document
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
        exception_handlers={Refusal: _refused, HTTPException: _not_routed, RequestValidationError: _invalid},
        telemetry=_NO_TELEMETRY,
    )
    for route in ROUTES:
        application.add_api_route(
            route.path,
            _get(route, backend) if route.method == "GET" else _post(route, backend),
            methods=[route.method],
            name=route.answer.__name__,
            operation_id=route.answer.__name__,
            summary=route.answer.__doc__,
        )
    complete_document(application.openapi())  # FastAPI keeps the document that it returns here
    return application


def _get(route: Route, backend: Backend) -> Callable[..., Any]:
    fields = route.question.model_fields

    async def check_url(request: Request) -> None:
        """FastAPI would let these pass, and would mend broken text so that it named some other user."""
        try:
            query = request.scope["query_string"].decode()
            given = parse_qs(query, keep_blank_values=True, errors="strict", max_num_fields=_MAX_PARAMETERS)
        except ValueError as error:
            raise _bad_request(error) from None
        for name, values in given.items():
            if name not in fields:
                raise _bad_request(f"`{name}` is not a parameter of this route")
            if len(values) > 1 and get_origin(fields[name].annotation) is not tuple:
                raise _bad_request(f"`{name}` is given more than once")

    async def endpoint(
        asked: Annotated[route.question, Query()],  # type: ignore[name-defined]
        checked: Annotated[None, Depends(check_url)],
    ) -> Response:
        lane = backend.bulk if route.bulk else backend.quick
        return await lane.run(lambda: _answer(route, backend, dict(asked)))

    return endpoint


def _post(route: Route, backend: Backend) -> Callable[..., Any]:
    def answer(body: bytes) -> Response:
        try:
            asked = msgspec.json.decode(body, type=route.question)
        except (ValueError, msgspec.DecodeError) as error:
            raise _bad_request(error) from None
        return _answer(route, backend, msgspec.structs.asdict(asked))

    async def endpoint(request: Request) -> Response:
        if request.scope["query_string"]:
            raise _bad_request("a POST takes its parameters as a JSON body, not in the URL")
        body = await request.body()
        lane = backend.bulk if route.bulk or len(body) > _SMALL_BODY_BYTES else backend.quick
        return await lane.run(lambda: answer(body))

    return endpoint


def _answer(route: Route, backend: Backend, asked: dict[str, Any]) -> Response:
    try:
        found = route.answer(backend.queries(), **asked)
        return Response(msgspec.json.encode(found), media_type="application/json")
    except UnknownUserError as error:
        raise Refusal(404, str(error), error.args[0]) from None
    except (FormatError, UnicodeError) as error:  # kinds of ValueError, but not the caller's doing
        cause = str(error) if isinstance(error, FormatError) else "a stored ID is not UTF-8"
        log.error("a query met damaged state", extra={"cause": cause})
        raise Refusal(500, cause) from None
    except ValueError as error:
        raise _bad_request(error) from None
    except ShardUnavailable as error:
        unavailable(str(error))
    except StreamError:
        unavailable("the state cannot be read")


def _bad_request(cause: Exception | str) -> Refusal:
    if isinstance(cause, UnicodeError):
        cause = "the request is not UTF-8 text"
    return Refusal(400, str(cause)[:_LONGEST_CAUSE])


async def _refused(request: Request, refusal: Refusal) -> Response:
    return Response(refusal.body, refusal.status, refusal.headers, "application/json")


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return await _refused(request, _bad_request(f"`{first['loc'][1]}`: {first['msg']}"))


async def _not_routed(request: Request, error: HTTPException) -> Response:
    refusal = Refusal(error.status_code, f"{error.detail.lower()}; {DOCUMENT_PATH} lists the routes")
    if methods := [route.method for route in ROUTES if route.path == request.scope["path"]]:
        refusal.headers = {"allow": ", ".join(methods)}
    return await _refused(request, refusal)
