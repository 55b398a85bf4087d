"""The bodies and answers of the routes, as OpenAPI describes them."""

import dataclasses
from typing import Any

from placement_sched.model import Resource
from placement_sched.service.questions import PLANNERS, parameters_of

_TEXT = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}
_COUNT = {"type": "integer", "minimum": 0}
_NUMBER = {"type": "number", "minimum": 0}
_FLAG = {"type": "boolean"}

RESOURCE = {
    "type": "object",
    "description": "A resource as in a cluster document, without a host.",
    "required": ["id"],
    "additionalProperties": False,
    "properties": {field.name: {} for field in dataclasses.fields(Resource)}
    | {
        "id": {"type": "string", "minLength": 1, "maxLength": 255},
        "demand": {"type": "object", "additionalProperties": {"type": ["number", "string"]}},
        "labels": {"type": "object"},
        "requires": _NAMES,
    },
    "examples": [{"id": "vm:200", "demand": {"cpu": 2, "memory": "4GiB"}}],
}
_ARGUMENTS = {
    **dict.fromkeys(("hosts", "exclude", "classes"), _NAMES),
    **dict.fromkeys(("survive", "lose", "max_moves"), _COUNT),
    **dict.fromkeys(("time_limit", "threshold"), _NUMBER),
    "by": _TEXT,
    "basis": {"enum": ["demand", "usage"]},
    "restarts": _FLAG,
    "resource": {"anyOf": [_TEXT, RESOURCE | {"required": []}]},
    "resources": {"type": "array", "items": {"anyOf": [_TEXT, RESOURCE]}},
}
QUESTION = {
    "anyOf": [
        {
            "title": kind,
            "type": "object",
            "additionalProperties": False,
            "required": [key for key, p in parameters_of(kind).items() if p.default is p.empty],
            "properties": {key: _ARGUMENTS.get(key, {}) for key in parameters_of(kind)},
        }
        for kind in PLANNERS
    ]
}
PAUSE = {"type": "object", "required": ["paused"], "properties": {"paused": _FLAG}}

_MEANINGS = {
    200: "The answer.",
    400: "The request is wrong; `error` says where.",
    401: "The token is missing or wrong.",
    404: "There is no such thing.",
    409: "The answer is no; `error`, and for a placement `explanation`, say why.",
    413: "The body is larger than max_body_bytes.",
    429: "Too many claims are held, or too many plans are waiting.",
    503: "The store or the cluster cannot be reached, or the cluster has no quorum.",
}


def described(*codes: int, body: Any = None, path: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return a route's part of the schema: its answers, its body and its path parameter."""
    codes = (*codes, 401, 503, *(() if body is None else (400, 413)))
    found: dict[str, Any] = {
        "responses": {str(code): {"description": _MEANINGS[code]} for code in sorted(codes)},
        "security": [{"token": []}],
    }
    if body is not None:
        found["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    if path is not None:
        found["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": schema}
            for name, schema in path.items()
        ]
    return found
