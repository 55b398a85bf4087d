"""Requests to Nova, and the one list that is wanted of Glance."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from placement_sched.exceptions import ServiceError
from placement_sched.stores.placement.login import Login, Reply

Json = dict[str, Any]

# Microversions of 2.x. The oldest is the last that shows a hypervisor's CPU and free disk.
OLDEST, NEWEST = 87, 100
_NUMBERED_SERVICES = 52
_PAGE = 1000


class Nova:
    """Threads may share one."""

    def __init__(self, login: Login) -> None:
        self.login, self.name = login, login.name
        self._adapter = login.adapter("compute", "2")
        with login.translated():
            auth = login.session.auth
            self._access = auth.get_access(login.session) if hasattr(auth, "get_access") else None
            self._endpoint = self._adapter.get_endpoint_data()
        # Nova answers a lesser role with only its own project's server groups, and no error.
        if self._access and "admin" not in map(str.lower, self._access.role_names or ()):
            raise ServiceError(f"{self.name}: this login lacks the admin role, which sees it all")
        newest = (self._endpoint and self._endpoint.max_microversion) or (2, 0)
        if newest < (2, OLDEST):
            raise ServiceError(
                f"{self.name}: Nova has API version 2.{newest[1]}; "
                f"2.{OLDEST} (Ussuri) or later is needed"
            )
        self.version: int = min(newest[1], NEWEST)

    def identity(self) -> str:
        """Keystone's id for this Nova, which is the same through each of its endpoints."""
        from_catalog = self._access and self._access.service_catalog.get_endpoints_data(
            service_type="compute", region_name=self._adapter.region_name
        )
        for endpoint in (from_catalog or {}).get("compute", ()):
            parts = ("openstack", endpoint.region_name, (endpoint.service_id or "")[:12])
            return "-".join(filter(None, parts))
        return str(self._endpoint.url)

    def get(self, *path: str, version: int | None = None, **query: Any) -> Json | None:
        """The answer, or None if there is no such thing."""
        found: Json | None = self.login.get(
            self._adapter, _joined(path), f"2.{version or self.version}", **query
        )
        return found

    def send(self, method: str, *path: str, body: Json, version: int | None = None) -> Reply:
        wanted = f"2.{version or self.version}"
        return self.login.send(self._adapter, method, _joined(path), wanted, json=body)

    def page(self, key: str, *path: str, **query: Any) -> tuple[list[Json], bool]:
        """Return one answer's list, and whether it names a next page."""
        if (answer := self.get(*path, **query)) is None or key not in answer:
            raise ServiceError(f"{self.name}: Nova has no list at {_joined(path)}")
        return answer[key], any(link["rel"] == "next" for link in answer.get(f"{key}_links", ()))

    def listed(self, key: str, *path: str, **query: Any) -> Iterator[Json]:
        """Yield every page. Nova's own links may name an address behind its proxy."""
        more = True
        while more:
            items, more = self.page(key, *path, **query)
            yield from items
            query["marker"] = items[-1]["id"] if more else None

    def services(self, **query: Any) -> list[Json]:
        return list(self.listed("services", "os-services", binary="nova-compute", **query))

    def has_several_cells(self) -> bool:
        """No API names a host's cell. But each cell numbers its services from 1."""
        numbers = [service["id"] for service in self.services(version=_NUMBERED_SERVICES)]
        return len(set(numbers)) < len(numbers)

    def hypervisors(self) -> list[Json]:
        return list(self.listed("hypervisors", "os-hypervisors", "detail", version=OLDEST))

    def server_groups(self) -> list[Json]:
        """This list is cut off at Nova's limit without a word, so ask until nothing comes."""
        groups: list[Json] = []
        while items := self.page(
            "server_groups", "os-server-groups", all_projects=True, offset=len(groups)
        )[0]:
            groups += items
        return list({group["id"]: group for group in groups}.values())

    def server(self, uuid: str) -> Json | None:
        answer = self.get("servers", uuid)
        return answer and answer["server"]

    def last_migration(self, uuid: str) -> Json | None:
        """Nova lists the newest first."""
        records, _ = self.page("migrations", "os-migrations", instance_uuid=uuid, limit=1)
        return records[0] if records else None

    def images(self) -> dict[str, Json]:
        """By id, all of Glance's images. Only Glance shows the traits that one requires."""
        glance, images = self.login.adapter("image", "2"), dict[str, Json]()
        for hidden in (False, True):
            query: Json = {"visibility": "all", "os_hidden": hidden, "limit": _PAGE}
            while (page := self.login.get(glance, "/images", None, **query)) and page["images"]:
                images |= {image["id"]: image for image in page["images"]}
                if "next" not in page:
                    break
                query["marker"] = page["images"][-1]["id"]
        return images


def _joined(path: tuple[str, ...]) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in path)
