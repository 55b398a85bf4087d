"""The route that places resources. Requests that arrive together share one commit."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from placement_sched.exceptions import InvalidInput
from placement_sched.service.bodies import error_response, parse_body, read_body
from placement_sched.service.placing import Answer, PlacementRequest, parse_request
from placement_sched.service.runtime import PlacementService

_MAX_BATCH = 256
# A request needs this many turns of the event loop to get from its socket into the queue.
_TURNS_TO_ARRIVE = 3

# An HTTP status, and the encoded body.
Reply = tuple[int, bytes]


class PlacementRoute:
    def __init__(self, service: PlacementService) -> None:
        self._service = service
        self._waiting: list[tuple[bytes, asyncio.Future[Reply]]] = []
        self._thread = ThreadPoolExecutor(1, "placements")
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, request: Request) -> Response:
        try:
            asked = await read_body(request.receive, self._service.max_body_bytes)
        except HTTPException as error:
            return error_response(error)
        future: asyncio.Future[Reply] = asyncio.Future()
        self._waiting.append((asked, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        status, body = await future
        return Response(body, status, media_type="application/json")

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
        placed = iter(self._place([each for each in parsed if not isinstance(each, Answer)]))
        answers = [each if isinstance(each, Answer) else next(placed) for each in parsed]
        return [(status, json.dumps(body).encode()) for status, body in answers]

    def _place(self, requests: Sequence[PlacementRequest]) -> list[Answer]:
        answers = self._service.place_each(requests)
        for status, count in Counter(answer.status for answer in answers).items():
            self._service.metrics.placements.labels(status).inc(count)
        return answers


def _parsed(request: bytes) -> PlacementRequest | Answer:
    """Return what is asked for, or else the answer to a bad request."""
    try:
        return parse_request(parse_body(request))
    except InvalidInput as error:
        return Answer(400, {"error": str(error)})
