"""The service's routes. Whatever can block runs on a thread, so the event loop never waits."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, Path, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.model import fields
from placement_sched.service import schema
from placement_sched.service.access import RequireToken, Token
from placement_sched.service.bodies import error_response, json_response, parse_body, read_body
from placement_sched.service.opts import SERVICE
from placement_sched.service.page import ServedPage
from placement_sched.service.placements import PlacementRoute
from placement_sched.service.placing import decision_on
from placement_sched.service.questions import PLANNERS, arguments_for
from placement_sched.service.runtime import PlacementService
from placement_sched.service.schema import described
from placement_sched.support.wording import quoted, suggestion

T = TypeVar("T")

# Plans are made one at a time, as are pages, and this many of each may wait or run.
MAX_WAITING = 4
_PLACEMENTS = "/v1/placements"
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class _AnyText(PathConvertor):
    """A stored claim's id may hold a line break, at which a path would end."""

    regex = "(?s:.*)"


register_url_convertor("text", _AnyText())


def build_app(service: PlacementService, token: Token) -> RequireToken:
    app = FastAPI(
        title="placement-sched",
        version=version("placement-sched"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={PlacementError: _on_error, HTTPException: _on_error},
    )
    placements, planner = PlacementRoute(service), _Queue("plans")
    served, pages = ServedPage(service), _Queue("pages")

    @app.post(_PLACEMENTS, status_code=201, **described(200, 409, 429, body=schema.PLACEMENT))
    async def place(request: Request) -> Response:
        """Choose a host and claim the room. A repeat gives the first answer."""
        return await placements.answer(request)

    @app.post(_PLACEMENTS + "/{id:text}/confirm", **described(404))
    def confirm(id: str) -> Response:
        """Say that a claim's guest runs, where the source cannot show it."""
        if (resource := service.claims.confirm(id)) is None:
            raise HTTPException(404, f"there is no claim {quoted(id)}")
        return json_response(decision_on(resource).to_dict())

    @app.delete(_PLACEMENTS + "/{id:text}", status_code=204, **described(404))
    def give_back(id: str) -> None:
        """Give a claim back."""
        if not service.claims.give_back(id):
            raise HTTPException(404, f"there is no claim {quoted(id)}")

    @app.get("/v1/cluster", **described())
    def cluster() -> Response:
        """The cluster document, with the claims among its resources."""
        return json_response(service.manager.snapshot().to_dict())

    @app.post("/v1/plans/{kind}", **described(404, 409, 429, body=schema.QUESTION))
    async def plan(kind: Annotated[str, Path(examples=[*PLANNERS])], request: Request) -> Response:
        """A plan or a capacity answer. Nothing is moved."""
        kind = kind.replace("-", "_")
        if kind not in PLANNERS:
            raise HTTPException(404, f"unknown plan {quoted(kind)}{suggestion(kind, PLANNERS)}")
        longest = option(service.conf, "max_time_limit", SERVICE)
        arguments = arguments_for(kind, await _body(request, service), longest)
        return await planner.run(lambda: json_response(service.answer(kind, arguments)))

    @app.get("/v1/controller", **described())
    def controller() -> Response:
        """The controller's last round, its recent actions, and the advice that awaits approval."""
        return json_response(service.status())

    @app.put("/v1/controller", **described(body=schema.PAUSE))
    async def pause(request: Request) -> Response:
        """Pause or resume the controller, for every service on this store."""
        await asyncio.to_thread(service.set_paused, await _switch(request, service, "paused"))
        return await asyncio.to_thread(controller)

    @app.put("/v1/controller/advice/{id}", **described(409, body=schema.APPROVAL))
    async def approve(id: str, request: Request) -> Response:
        """Approve or reject advice. An approved move is checked again before it begins."""
        approved = await _switch(request, service, "approved")
        advice = await asyncio.to_thread(service.answer_advice, id, approved)
        return json_response(advice.to_dict())

    @app.get("/", response_class=HTMLResponse, **described(429))
    async def page(what: str = "", host: str = "") -> Response:
        """The page. With `what=loss` or `what=drain`, it shows what that does to `host`."""
        text = await pages.run(lambda: served.render(what, host))
        return HTMLResponse(text, headers=_PAGE_HEADERS)

    @app.get("/metrics", response_class=Response, **described())
    def metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz")
    async def healthz() -> Response:
        """Whether the process is alive. It needs no token, and says nothing of the cluster."""
        return json_response({"status": "ok"})

    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """Placements take a short cut: the way through FastAPI costs more than a decision."""
        if (scope.get("method"), scope["path"]) != ("POST", _PLACEMENTS):
            return await app(scope, receive, send)
        await (await place(Request(scope, receive)))(scope, receive, send)

    return RequireToken(dispatch, token)


class _Queue:
    """Runs slow work on one thread of its own, and turns requests away when too many wait."""

    def __init__(self, noun: str) -> None:
        self._noun, self._thread, self._waiting = noun, ThreadPoolExecutor(1, noun), 0

    async def run(self, work: Callable[[], T]) -> T:
        if self._waiting >= MAX_WAITING:
            raise HTTPException(
                429, f"{MAX_WAITING} {self._noun} are waiting", {"Retry-After": "5"}
            )
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1


async def _body(request: Request, service: PlacementService) -> Any:
    return parse_body(await read_body(request.receive, service.max_body_bytes))


async def _switch(request: Request, service: PlacementService, key: str) -> bool:
    """Return the value of a body that has one key, which is true or false."""
    body = fields.mapping(await _body(request, service))
    if body.keys() != {key}:
        raise InvalidInput(f'expected {{"{key}": true}} or {{"{key}": false}}')
    return bool(fields.argument(key, fields.boolean, body[key]))


async def _on_error(request: Request, error: Exception) -> Response:
    return error_response(error)
