"""A connection to Octavia: logging in, waiting for a balancer, and wording failures."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.model.fields import T
from placement_sched.support.extras import require
from placement_sched.support.polling import polling
from placement_sched.support.wording import printable, quoted, redacted

_PURPOSE = "the octavia balancer driver"
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_LONGEST_REQUEST = 60.0
POLL = 2.0
# A wait outlasts this many failed look-ups in a row.
_HICCUPS = 2


class OctaviaError(ServiceError):
    """A request to Octavia failed. `status` is the HTTP status, or None without an answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class OctaviaApi:
    """A client for the cloud or endpoint that it is given. It never falls back on a default."""

    def __init__(self, access: Mapping[str, str | None], timeout: float) -> None:
        self._sdk = require("openstack", "octavia", _PURPOSE)
        self._auth_errors = require("keystoneauth1.exceptions", "octavia", _PURPOSE)
        self.timeout, self._request_timeout = timeout, min(timeout, _LONGEST_REQUEST)
        self._has_neutron = bool(access["cloud"] or access["network_endpoint"])
        where = access["cloud"] or redacted(access["endpoint"] or "")
        self._title = f"Octavia ({printable(where)})"
        with self.trying("log in"):
            self._connection = self._connect(access, self._request_timeout)

    def __str__(self) -> str:
        return self._title

    def _connect(self, access: Mapping[str, str | None], timeout: float) -> Any:
        if access["cloud"]:
            region = {"region_name": access["region"]} if access["region"] else {}
            try:
                return self._sdk.connect(cloud=access["cloud"], api_timeout=timeout, **region)
            except self._sdk.exceptions.ConfigException as error:
                raise InvalidInput(f"cloud {quoted(access['cloud'])}: {error}") from None
        # Given a session, openstacksdk reads neither clouds.yaml nor the environment.
        anonymous = require("keystoneauth1.noauth", "octavia", _PURPOSE).NoAuth()
        sessions = require("keystoneauth1.session", "octavia", _PURPOSE)
        return self._sdk.connection.Connection(
            session=sessions.Session(auth=anonymous, timeout=timeout),
            load_balancer_endpoint_override=access["endpoint"],
            network_endpoint_override=access["network_endpoint"],
        )

    @contextlib.contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (self._sdk.exceptions.SDKException, self._auth_errors.ClientException) as error:
            status = getattr(error, "status_code", None) or getattr(error, "http_status", None)
            cause = printable(redacted(str(getattr(error, "details", None) or error))[:400])
            if isinstance(error, self._sdk.exceptions.NotFoundException):
                status = 404  # a search by name that finds nothing has none of its own
            if isinstance(error, self._auth_errors.DiscoveryFailure):
                cause = (
                    f"it is unreachable, or timed out after {self._request_timeout:g} s: {cause}"
                )
            code = f" (HTTP {status})" if status else ""
            raise OctaviaError(f"{self} could not {what}{code}: {cause}", status) from None

    def read(self, what: str, request: Callable[[Any], T]) -> T:
        """Call `request` with openstacksdk's load balancer proxy."""
        with self.trying(what):
            return request(self._connection.load_balancer)

    def find(self, what: str, request: Callable[[Any], T]) -> T | None:
        """Like `read`, but None if there is no such thing."""
        try:
            return self.read(f"look up {what}", request)
        except OctaviaError as error:
            if error.status == 404:
                return None
            raise

    def network_object(self, kind: str, given: str) -> tuple[str, str | None]:
        """The id and any address range of a `subnet` or `network`, by its name or id."""
        if not self._has_neutron:
            if not _UUID.fullmatch(given):
                raise InvalidInput(f"without a network_endpoint, give the id of {kind} {given!r}")
            return given, None
        with self.trying(f"look up {kind} {given!r}"):
            try:
                found = getattr(self._connection.network, f"find_{kind}")(
                    given, ignore_missing=False
                )
            except self._sdk.exceptions.NotFoundException:
                raise InvalidInput(f"there is no {kind} {given!r}") from None
            except self._sdk.exceptions.DuplicateResource:
                raise InvalidInput(f"several {kind}s are named {given!r}; give an id") from None
        return found.id, getattr(found, "cidr", None)

    def status(self, balancer_id: str) -> str:
        """Wait until no change is pending, and return `ACTIVE`, `ERROR` or `DELETED`."""
        status, hiccups = "unknown", 0
        for _ in polling(self.timeout, slowest=POLL):
            try:
                found = self.find("the balancer", lambda lb: lb.get_load_balancer(balancer_id))
            except OctaviaError as error:
                hiccups += 1
                if hiccups > _HICCUPS or (error.status or 500) < 500:
                    raise
                status = f"unknown ({error})"
                continue
            status, hiccups = found.provisioning_status if found else "DELETED", 0
            if not status.startswith("PENDING"):
                return status
        raise OctaviaError(
            f"{self} timed out after {self.timeout:g} s: balancer {balancer_id} is still {status}"
        )

    def wait_active(self, balancer_id: str) -> None:
        if (status := self.status(balancer_id)) != "ACTIVE":
            raise OctaviaError(f"{self}: balancer {balancer_id} has the status {status}")

    def change(self, balancer_id: str, what: str, request: Callable[[Any], T]) -> T:
        """Make one change to a balancer, and wait until it has taken effect."""
        for _ in polling(self.timeout, slowest=POLL):
            try:
                result = self.read(what, request)
            except OctaviaError as error:
                # It takes one change at a time, and someone else's is under way.
                if error.status != 409 or "immutable" not in str(error):
                    raise
                self.wait_active(balancer_id)
            else:
                self.wait_active(balancer_id)
                return result
        raise OctaviaError(f"{self} timed out after {self.timeout:g} s, too busy to {what}")
