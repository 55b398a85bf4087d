"""The service's routes. Whatever can block runs on a thread, so the event loop never waits."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from placement_sched.exceptions import InvalidInput, PlacementError, Refused, ServiceError
from placement_sched.formats import json_text
from placement_sched.model import Resource, fields
from placement_sched.service import schema
from placement_sched.service.access import RequireToken, Token
from placement_sched.service.claims import Answer, parse_request
from placement_sched.service.opts import service_option
from placement_sched.service.questions import PLANNERS, arguments_for
from placement_sched.service.runtime import PlacementService
from placement_sched.service.schema import described
from placement_sched.support.wording import quoted, suggestion

T = TypeVar("T")

# Plans and pages are made one at a time, and this many may wait or run.
MAX_WAITING = 4
_MAX_BATCH = 256
_BODY_SECONDS = 30
_STATUSES = ((InvalidInput, 400), (Refused, 409), (ServiceError, 503), (PlacementError, 500))
_PAGE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


def build_app(service: PlacementService, token: Token) -> RequireToken:
    app = FastAPI(
        title="placement-sched",
        version=version("placement-sched"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={PlacementError: _our_error, HTTPException: _http_error},
    )
    placements, planner = _PlacementQueue(service), _PlannerQueue()

    about = described(200, 409, 429, body=schema.RESOURCE)

    @app.post("/v1/placements", status_code=201, openapi_extra=about)
    async def place(request: Request) -> Response:
        """Choose a host and claim the room. A repeat gives the first answer."""
        answer = await placements.ask(parse_request(await _body(request, service)))
        return _json(answer.body, answer.status)

    about = described(404, path={"id": {"type": "string"}})

    @app.delete("/v1/placements/{id:path}", status_code=204, openapi_extra=about)
    def give_back(request: Request) -> None:
        """Give a claim back."""
        if not service.claims.give_back(key := request.path_params["id"]):
            raise HTTPException(404, f"there is no claim {quoted(key)}")

    @app.get("/v1/cluster", openapi_extra=described())
    def cluster() -> Response:
        """The cluster document, with the claims among its resources."""
        return _json(service.snapshot().to_dict())

    about = described(404, 409, 429, body=schema.QUESTION, path={"kind": {"enum": [*PLANNERS]}})

    @app.post("/v1/plans/{kind}", openapi_extra=about)
    async def plan(request: Request) -> Response:
        """A plan or a capacity answer. Nothing is moved."""
        kind = request.path_params["kind"].replace("-", "_")
        if kind not in PLANNERS:
            raise HTTPException(404, f"unknown plan {quoted(kind)}{suggestion(kind, PLANNERS)}")
        longest = service_option(service.conf, "max_time_limit")
        arguments = arguments_for(kind, await _body(request, service), longest)
        return await planner.run(lambda: _json(service.answer(kind, arguments)))

    @app.get("/v1/controller", openapi_extra=described())
    def controller() -> Response:
        """The controller's last round and its recent actions."""
        return _json(service.status())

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
        return _json({"status": "ok"})

    app.openapi()["components"] = {
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """Call the busiest route directly: the way through FastAPI costs more than a decision."""
        if (scope.get("method"), scope["path"]) != ("POST", "/v1/placements"):
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await place(request)
        except PlacementError as error:
            response = await _our_error(request, error)
        except HTTPException as error:
            response = await _http_error(request, error)
        await response(scope, receive, send)

    return RequireToken(dispatch, token)


class _PlacementQueue:
    """Requests that arrive while one commit is being written share the next."""

    def __init__(self, service: PlacementService) -> None:
        self._service = service
        self._waiting: list[tuple[Resource, asyncio.Future[Answer]]] = []
        self._thread = ThreadPoolExecutor(1, "placements")
        self._worker: asyncio.Task[None] | None = None

    def ask(self, resource: Resource) -> asyncio.Future[Answer]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((resource, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        while batch := self._waiting[:_MAX_BATCH]:
            del self._waiting[:_MAX_BATCH]
            resources = [resource for resource, _ in batch]
            job = asyncio.get_running_loop().run_in_executor(self._thread, self._place, resources)
            await asyncio.wait([job])
            for index, (_, future) in enumerate(batch):
                if future.done():
                    continue
                if error := job.exception():
                    future.set_exception(error)
                else:
                    future.set_result(job.result()[index])

    def _place(self, resources: list[Resource]) -> list[Answer]:
        try:
            if objection := self._service.objection():
                raise ServiceError(objection)
            answers = self._service.claims.place_each(resources)
        except PlacementError as error:
            answers = [Answer(503, {"error": str(error)})] * len(resources)
        for status, count in Counter(answer.status for answer in answers).items():
            self._service.metrics.placements.labels(status).inc(count)
        return answers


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
    """Return the parsed body. Reading stops as soon as it is too large, or too slow."""
    body, most = bytearray(), service.max_body_bytes
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise HTTPException(413, f"the body is over max_body_bytes, {most:,}")
        return json_text.parse(body.decode("utf-8-sig") or "{}")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive") from None
    except UnicodeDecodeError:
        raise InvalidInput("the body is not UTF-8") from None


def _json(body: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


async def _our_error(request: Request, error: PlacementError) -> Response:
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return _json({"error": str(error)}, status)


async def _http_error(request: Request, error: HTTPException) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)
