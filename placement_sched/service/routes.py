"""The service's routes. Whatever can block runs on a thread, so the event loop never waits."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.model import fields
from placement_sched.service import schema
from placement_sched.service.access import RequireToken, Token
from placement_sched.service.bodies import error_response, json_response, parse_body, read_body
from placement_sched.service.opts import SERVICE
from placement_sched.service.placements import PlacementRoute
from placement_sched.service.questions import PLANNERS, arguments_for
from placement_sched.service.runtime import PlacementService
from placement_sched.service.schema import described
from placement_sched.support.wording import quoted, suggestion

T = TypeVar("T")

# Plans and pages are made one at a time, and this many may wait or run.
MAX_WAITING = 4
_PLACEMENTS = "/v1/placements"
_PAGE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


def build_app(service: PlacementService, token: Token) -> RequireToken:
    app = FastAPI(
        title="placement-sched",
        version=version("placement-sched"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={PlacementError: _on_error, HTTPException: _on_error},
    )
    placements, planner = PlacementRoute(service), _PlannerQueue()

    about = described(200, 409, 429, body=schema.RESOURCE)

    @app.post(_PLACEMENTS, status_code=201, openapi_extra=about)
    def place() -> None:
        """Choose a host and claim the room. A repeat gives the first answer."""
        # It is here for the schema alone: `dispatch` hands these requests to `placements`.

    about = described(404, path={"id": {"type": "string"}})

    @app.delete("/v1/placements/{id:path}", status_code=204, openapi_extra=about)
    def give_back(request: Request) -> None:
        """Give a claim back."""
        if not service.claims.give_back(key := request.path_params["id"]):
            raise HTTPException(404, f"there is no claim {quoted(key)}")

    @app.get("/v1/cluster", openapi_extra=described())
    def cluster() -> Response:
        """The cluster document, with the claims among its resources."""
        return json_response(service.snapshot().to_dict())

    about = described(404, 409, 429, body=schema.QUESTION, path={"kind": {"enum": [*PLANNERS]}})

    @app.post("/v1/plans/{kind}", openapi_extra=about)
    async def plan(request: Request) -> Response:
        """A plan or a capacity answer. Nothing is moved."""
        kind = request.path_params["kind"].replace("-", "_")
        if kind not in PLANNERS:
            raise HTTPException(404, f"unknown plan {quoted(kind)}{suggestion(kind, PLANNERS)}")
        longest = option(service.conf, "max_time_limit", SERVICE)
        arguments = arguments_for(kind, await _body(request, service), longest)
        return await planner.run(lambda: json_response(service.answer(kind, arguments)))

    @app.get("/v1/controller", openapi_extra=described())
    def controller() -> Response:
        """The controller's last round and its recent actions."""
        return json_response(service.status())

    @app.put("/v1/controller", openapi_extra=described(body=schema.PAUSE))
    async def pause(request: Request) -> Response:
        """Pause or resume the controller, for every service on this store."""
        body = fields.mapping(await _body(request, service))
        if body.keys() != {"paused"}:
            raise InvalidInput('expected {"paused": true} or {"paused": false}')
        paused = fields.argument("paused", fields.boolean, body["paused"])
        await asyncio.to_thread(service.controller.pause if paused else service.controller.resume)
        return await asyncio.to_thread(controller)

    @app.get("/", response_class=HTMLResponse, openapi_extra=described(429))
    async def page() -> Response:
        """The report, with the controller's recent actions."""
        return HTMLResponse(await planner.run(service.page), headers=_PAGE_HEADERS)

    @app.get("/metrics", response_class=Response, openapi_extra=described())
    def metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz")
    async def healthz() -> Response:
        """Whether the process is alive. It needs no token, and says nothing of the cluster."""
        return json_response({"status": "ok"})

    app.openapi()["components"] = {
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        places = (scope.get("method"), scope["path"]) == ("POST", _PLACEMENTS)
        await (placements if places else app)(scope, receive, send)

    return RequireToken(dispatch, token)


class _PlannerQueue:
    """Runs slow work on one thread of its own, and turns requests away when too many wait."""

    def __init__(self) -> None:
        self._thread, self._waiting = ThreadPoolExecutor(1, "plans"), 0

    async def run(self, work: Callable[[], T]) -> T:
        if self._waiting >= MAX_WAITING:
            raise HTTPException(429, f"{MAX_WAITING} plans are waiting", {"Retry-After": "5"})
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1


async def _body(request: Request, service: PlacementService) -> Any:
    return parse_body(await read_body(request.receive, service.max_body_bytes))


async def _on_error(request: Request, error: Exception) -> Response:
    return error_response(error)
