"""Requests to Placement, with the endpoint and credentials that clouds.yaml gives."""

import logging
from dataclasses import dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.stores.placement.address import Address
from placement_sched.stores.settings import Settings
from placement_sched.support import extras
from placement_sched.support.wording import redacted

# Microversions of 1.x: consumers got generations, then types; the last one is the newest we know.
OLDEST, CONSUMER_TYPES, NEWEST = 28, 38, 39
_NOBODY = "00000000-0000-0000-0000-000000000000"


class NoAnswer(ServiceError):
    """The request may or may not have been carried out."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any

    @property
    def error(self) -> dict[str, Any]:
        try:
            return dict(self.body["errors"][0])
        except (LookupError, TypeError, ValueError):
            return {}

    @property
    def detail(self) -> str:
        return " ".join(str(self.error.get("detail", "")).split())[:400]


class Client:
    """Threads may share one."""

    def __init__(self, address: Address, settings: Settings) -> None:
        extras.require("openstack.config", "placement", "OpenStack Placement")
        from keystoneauth1.adapter import Adapter
        from keystoneauth1.session import TCPKeepAliveAdapter

        self.name, self._address = str(address), address
        # Kept, because the SDK closes a region's session once nothing refers to the region.
        self._region = region = _region(address)
        auth = region.config.get("auth") or {}
        hidden = ("password", "secret", "token")
        self._secrets = [str(auth[k]) for k in auth if auth[k] and any(h in k for h in hidden)]
        session = region.get_session()
        session.timeout = settings.timeout  # for logging in too
        for scheme in ("http://", "https://"):
            pool = TCPKeepAliveAdapter(pool_maxsize=settings.parallel_requests)
            session.session.mount(scheme, pool)
        self._adapter = Adapter(
            session,
            service_type="placement",
            interface=region.get_interface("placement"),
            region_name=region.get_region_name("placement") or None,
            endpoint_override=region.get_endpoint("placement"),
        )
        self.version = self._negotiate()

    def _negotiate(self) -> int:
        reply = self._send("GET", "/", 0)
        if reply.status >= 400:
            raise self.failure("GET /", reply)
        try:
            newest = int(reply.body["versions"][0]["max_version"].removeprefix("1."))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ServiceError(f"{self.name}: its endpoint is not Placement's API") from None
        if newest < OLDEST:
            raise ServiceError(
                f"{self.name}: has API version 1.{newest}; 1.{OLDEST} (Rocky) or later is needed"
            )
        return min(newest, NEWEST)

    def get(self, path: str) -> Any:
        """The answer, or None if there is no such thing."""
        try:
            reply = self._send("GET", path, self.version)
        except NoAnswer:
            # One hiccup among thousands of requests should not undo the rest.
            reply = self._send("GET", path, self.version)
        if reply.status == 404:
            return None
        if reply.status != 200 or not isinstance(reply.body, dict):
            raise self.failure(f"GET {path}", reply)
        return reply.body

    def post(self, path: str, body: Any, version: int) -> Reply:
        return self._send("POST", path, version, json=body)

    def _send(self, method: str, path: str, version: int, **more: Any) -> Reply:
        from keystoneauth1 import exceptions

        headers = {"OpenStack-API-Version": f"placement 1.{version}", "Accept": "application/json"}
        try:
            response = self._adapter.request(
                path, method, headers=headers, raise_exc=False, log=False, **more
            )
        except exceptions.ConnectionError as error:
            raise NoAnswer(f"{self.name}: {self._safe(error)}") from None
        except (exceptions.ClientException, OSError) as error:
            raise ServiceError(f"{self.name}: {self._safe(error)}") from None
        try:
            reply = Reply(response.status_code, response.json())
        except ValueError:
            reply = Reply(response.status_code, None)
        if reply.status >= 500:
            raise NoAnswer(str(self.failure(f"{method} {path}", reply)))
        return reply

    def failure(self, request: str, reply: Reply) -> ServiceError:
        detail = self._safe(reply.detail) or "not an answer of Placement's"
        if reply.status in (401, 403):
            detail = "the credentials were refused, or lack the admin or service role"
        return ServiceError(f"{self.name}: {request}: HTTP {reply.status}: {detail}")

    def _safe(self, error: object) -> str:
        text = str(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(map(redacted, text.split()))

    def owner(self) -> dict[str, str]:
        """Whom a new claim belongs to."""
        address, adapter = self._address, self._adapter
        return {
            "project_id": address.project_id or adapter.get_project_id() or _NOBODY,
            "user_id": address.user_id or adapter.get_user_id() or _NOBODY,
            "consumer_type": address.consumer_type,
        }

    def close(self) -> None:
        self._adapter.session.session.close()


def _without_file_text(record: logging.LogRecord) -> bool:
    """The SDK logs why it skips a file, and a parser's message may quote a password."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            "it cannot be parsed" if isinstance(arg, Exception) else arg for arg in record.args
        )
    return True


def _region(address: Address) -> Any:
    from keystoneauth1.exceptions import ClientException
    from openstack.config.loader import OpenStackConfig
    from openstack.exceptions import SDKException

    log = logging.getLogger("openstack.config")
    log.addFilter(_without_file_text)
    try:
        region: dict[str, Any] = {"region_name": address.region} if address.region else {}
        found = OpenStackConfig(app_name="placement-sched").get_one(address.cloud, **region)
        found.get_session()
    except (SDKException, ClientException) as error:
        raise InvalidInput(f"{address}: clouds.yaml: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InvalidInput(f"{address}: its entry in clouds.yaml is malformed") from None
    finally:
        log.removeFilter(_without_file_text)
    return found
