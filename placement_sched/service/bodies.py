"""The bodies of requests and answers."""

import asyncio
import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive

from placement_sched.exceptions import InvalidInput, PlacementError, Refused, ServiceError
from placement_sched.formats import json_text

_BODY_SECONDS = 30
_STATUSES = ((InvalidInput, 400), (Refused, 409), (ServiceError, 503), (PlacementError, 500))


async def read_body(receive: Receive, most: int) -> bytes:
    """Return a request's body. Reading stops as soon as it is too large, or too slow."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message["body"]
                if len(body) > most:
                    raise HTTPException(413, f"the body is over max_body_bytes, {most:,}")
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        pass
    raise HTTPException(408, "the body did not arrive")


def parse_body(body: bytes) -> Any:
    try:
        return json_text.parse(body.decode("utf-8-sig") or "{}")
    except UnicodeDecodeError:
        raise InvalidInput("the body is not UTF-8") from None


def json_response(body: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return json_response({"error": str(error)}, status)
