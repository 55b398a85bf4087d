"""Requests to a cloud's services, with the endpoints and credentials that clouds.yaml gives."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.stores.placement.address import Address
from placement_sched.stores.settings import Settings
from placement_sched.support import extras
from placement_sched.support.wording import redacted


class NoAnswer(ServiceError):
    """The request may or may not have been carried out."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any

    @property
    def detail(self) -> str:
        """The words of an error. Placement has a list of errors, and Nova one under any key."""
        try:
            (error,) = self.body.values()
            text = error[0]["detail"] if isinstance(error, list) else error["message"]
        except (LookupError, TypeError, ValueError, AttributeError):
            return ""
        return " ".join(str(text).split())[:400]


class Login:
    """One session with a cloud. Threads may share it."""

    def __init__(self, address: Address, settings: Settings) -> None:
        extras.require("openstack.config", address.scheme, f"{address.scheme}://")
        from keystoneauth1.session import TCPKeepAliveAdapter

        self.name, self.address = str(address), address
        # Kept, because the SDK closes a region's session once nothing refers to the region.
        self._region = region = _region(address)
        auth = region.config.get("auth") or {}
        hidden = ("password", "secret", "token")
        self._secrets = [str(auth[k]) for k in auth if auth[k] and any(h in k for h in hidden)]
        self.session = region.get_session()
        self.session.timeout = settings.timeout  # for logging in too
        for scheme in ("http://", "https://"):
            pool = TCPKeepAliveAdapter(pool_maxsize=settings.parallel_requests)
            self.session.session.mount(scheme, pool)

    def adapter(self, service: str, version: str | None = None) -> Any:
        from keystoneauth1.adapter import Adapter

        return Adapter(
            self.session,
            service_type=service,
            version=version,
            interface=self._region.get_interface(service),
            region_name=self._region.get_region_name(service) or None,
            endpoint_override=self._region.get_endpoint(service),
        )

    def send(self, adapter: Any, method: str, path: str, version: str | None, **more: Any) -> Reply:
        headers = {"Accept": "application/json"}
        if version:
            headers["OpenStack-API-Version"] = f"{adapter.service_type} {version}"
        with self.translated():
            response = adapter.request(
                path, method, headers=headers, raise_exc=False, log=False, **more
            )
        try:
            reply = Reply(response.status_code, response.json())
        except ValueError:
            reply = Reply(response.status_code, None)
        if reply.status >= 500:
            raise NoAnswer(str(self.failure(f"{method} {path}", reply)))
        return reply

    def get(self, adapter: Any, path: str, version: str | None, **query: Any) -> Any:
        """The answer, or None if there is no such thing."""
        try:
            reply = self.send(adapter, "GET", path, version, params=query)
        except NoAnswer:
            # One hiccup among thousands of requests should not undo the rest.
            reply = self.send(adapter, "GET", path, version, params=query)
        if reply.status == 404:
            return None
        if reply.status != 200 or not isinstance(reply.body, dict):
            raise self.failure(f"GET {path}", reply)
        return reply.body

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turn the SDK's errors into ours, without their secrets."""
        from keystoneauth1 import exceptions

        try:
            yield
        except exceptions.ConnectionError as error:
            raise NoAnswer(f"{self.name}: {self._safe(error)}") from None
        except (exceptions.Unauthorized, exceptions.NotFound) as error:
            cause = f"the credentials were refused, or have expired: {self._safe(error)}"
            raise ServiceError(f"{self.name}: {cause}") from None
        except (exceptions.ClientException, OSError) as error:
            raise ServiceError(f"{self.name}: {self._safe(error)}") from None

    def failure(self, request: str, reply: Reply) -> ServiceError:
        detail = self._safe(reply.detail) or "not an answer of OpenStack's"
        if reply.status in (401, 403):
            detail = "the credentials were refused, or lack the admin role"
        return ServiceError(f"{self.name}: {request}: HTTP {reply.status}: {detail}")

    def _safe(self, error: object) -> str:
        text = str(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(map(redacted, text.split()))

    def close(self) -> None:
        self.session.session.close()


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
