"""The route that places resources. Requests that arrive together share one commit."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from placement_sched.exceptions import InvalidInput, PlacementError, ServiceError
from placement_sched.model import Resource
from placement_sched.service.bodies import error_response, parse_body, read_body
from placement_sched.service.claims import Answer, parse_request
from placement_sched.service.runtime import PlacementService

_MAX_BATCH = 256
# A request needs this many turns of the event loop to get from its socket into the queue.
_TURNS_TO_ARRIVE = 3
_JSON = (b"content-type", b"application/json")

# An HTTP status, and the encoded body.
Reply = tuple[int, bytes]


class PlacementRoute:
    """A plain ASGI application, since the way through FastAPI costs more than a decision."""

    def __init__(self, service: PlacementService) -> None:
        self._service = service
        self._waiting: list[tuple[bytes, asyncio.Future[Reply]]] = []
        self._thread = ThreadPoolExecutor(1, "placements")
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = await read_body(receive, self._service.max_body_bytes)
        except HTTPException as error:
            return await error_response(error)(scope, receive, send)
        future: asyncio.Future[Reply] = asyncio.Future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        status, body = await future
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _work(self) -> None:
        while batch := self._waiting[:_MAX_BATCH]:
            del self._waiting[:_MAX_BATCH]
            job = self._thread.submit(self._reply_to, [request for request, _ in batch])
            await asyncio.wait([asyncio.wrap_future(job)])
            error = job.exception()
            for index, (_, future) in enumerate(batch):
                if future.done():
                    continue
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(job.result()[index])
            await self._gather()

    async def _gather(self) -> None:
        """Let the answers go out, and take in requests for as long as more are arriving."""
        seen = -1
        while seen < len(self._waiting) < _MAX_BATCH:
            seen = len(self._waiting)
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)

    def _reply_to(self, requests: Sequence[bytes]) -> list[Reply]:
        parsed = list(map(_parsed, requests))
        placed = iter(self._place([each for each in parsed if isinstance(each, Resource)]))
        answers = [next(placed) if isinstance(each, Resource) else each for each in parsed]
        return [(status, json.dumps(body).encode()) for status, body in answers]

    def _place(self, resources: Sequence[Resource]) -> list[Answer]:
        try:
            if objection := self._service.objection():
                raise ServiceError(objection)
            answers = self._service.claims.place_each(resources) if resources else []
        except PlacementError as error:
            answers = [Answer(503, {"error": str(error)})] * len(resources)
        for status, count in Counter(answer.status for answer in answers).items():
            self._service.metrics.placements.labels(status).inc(count)
        return answers


def _parsed(request: bytes) -> Resource | Answer:
    """Return the resource that is asked for, or else the answer to a bad request."""
    try:
        return parse_request(parse_body(request))
    except InvalidInput as error:
        return Answer(400, {"error": str(error)})
