"""What OpenAPI says of the bodies and errors. The package's own parsers check the bodies."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from placement_sched.model import Resource
from placement_sched.service.questions import PLANNERS, parameters_of

_MEANINGS = {
    200: "The resource exists already, on this host.",
    400: "The request is wrong; `error` says where.",
    401: "The token is missing or wrong.",
    404: "There is no such thing.",
    409: "The answer is no; `error`, and for a placement `explanation`, say why.",
    413: "The body is larger than max_body_bytes.",
    429: "Too many claims are held, or too many plans are waiting.",
    503: "The store or the cluster cannot be reached or fully seen, or it has no quorum.",
}


def _body(title: str, keys: Iterable[str], required: Iterable[str], **more: Any) -> dict[str, Any]:
    known = {"properties": {key: {} for key in keys}, "additionalProperties": False}
    return {"title": title, "type": "object", "required": [*required], **known, **more}


PLACEMENT = _body(
    "A resource as in a cluster document, without a host",
    [*(field.name for field in dataclasses.fields(Resource)), "survive", "by"],
    ["id", "demand"],
    examples=[{"id": "vm:200", "demand": {"cpu": 2, "memory": "4GiB"}}],
)
QUESTION = {
    "anyOf": [
        _body(kind, known, [key for key, each in known.items() if each.default is each.empty])
        for kind, known in zip(PLANNERS, map(parameters_of, PLANNERS), strict=True)
    ]
}
PAUSE = _body("Pause", ["paused"], ["paused"], examples=[{"paused": True}])
APPROVAL = _body("Approval", ["approved"], ["approved"], examples=[{"approved": True}])


def described(*codes: int, body: Any = None) -> dict[str, Any]:
    """Return the arguments that describe a route which needs the token."""
    codes = (*codes, 401, 503, *(() if body is None else (400, 413)))
    extra: dict[str, Any] = {"security": [{"token": []}]}
    if body is not None:
        extra["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    responses = {code: {"description": _MEANINGS[code]} for code in sorted(codes)}
    return {"responses": responses, "openapi_extra": extra}
