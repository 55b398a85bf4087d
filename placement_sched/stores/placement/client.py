"""Requests to Placement."""

from typing import Any

from placement_sched.exceptions import ServiceError
from placement_sched.stores.placement.login import Login, Reply

# Microversions of 1.x: consumers got generations, then types; the last one is the newest we know.
OLDEST, CONSUMER_TYPES, NEWEST = 28, 38, 39
_NOBODY = "00000000-0000-0000-0000-000000000000"


class Client:
    """Threads may share one."""

    def __init__(self, login: Login) -> None:
        self.login, self.name = login, login.name
        self._adapter = login.adapter("placement")
        self.version = self._negotiate()

    def _negotiate(self) -> int:
        reply = self.login.send(self._adapter, "GET", "/", "1.0")
        if reply.status >= 400:
            raise self.login.failure("GET /", reply)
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
        return self.login.get(self._adapter, path, f"1.{self.version}")

    def post(self, path: str, body: Any, version: int) -> Reply:
        return self.login.send(self._adapter, "POST", path, f"1.{version}", json=body)

    def owner(self) -> dict[str, str]:
        """Whom a new claim belongs to."""
        address, adapter = self.login.address, self._adapter
        return {
            "project_id": address.project_id or adapter.get_project_id() or _NOBODY,
            "user_id": address.user_id or adapter.get_user_id() or _NOBODY,
            "consumer_type": address.consumer_type,
        }
