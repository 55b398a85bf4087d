"""The HTTP API, with every failure as an `ApiError`."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.platforms.proxmox.access import LoginRefused, find_login, parse_urls
from placement_sched.platforms.proxmox.opts import GROUP
from placement_sched.support.extras import require
from placement_sched.support.wording import printable

T = TypeVar("T")

FORBIDDEN = 403
# Proxmox answers 501 for a path that it does not have; a proxy before it may say 404.
NO_SUCH_PATH = (404, 501)
WITHHELD = (FORBIDDEN, *NO_SUCH_PATH)
# The node that we talk to could not get an answer from the node that the request is about.
NODE_UNREACHABLE = range(595, 600)
_NODE_TIMED_OUT = 596
_REFUSED_LOGIN = "the credentials were refused; an account with a second factor needs a token"


class ApiError(ServiceError):
    """`status` is the HTTP status, or None if no usable answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """One login to a cluster, which threads may share. It keeps to the address that answers."""

    def __init__(self, url: str, conf: cfg.ConfigOpts | None = None) -> None:
        self.conf = options.prepared(conf)
        endpoints = parse_urls(url)
        self.addresses = [endpoint.url for endpoint in endpoints]
        self._current = 0
        self._requests = require("requests", "proxmox", "the Proxmox API")
        require("proxmoxer.backends.https", "proxmox", "the Proxmox API")
        from placement_sched.platforms.proxmox.connection import Connection

        self._login = find_login(endpoints[0], self.conf)
        settings = self._login, self._trust(), self.option("timeout")
        self._connections = [Connection(endpoint, *settings) for endpoint in endpoints]

    @property
    def url(self) -> str:
        return self.addresses[self._current]

    def use_next_address(self) -> None:
        self._current = (self._current + 1) % len(self.addresses)

    def option(self, name: str) -> Any:
        return options.option(self.conf, name, GROUP)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def get(self, *path: str, **params: str | int) -> Any:
        return self._call("GET", path, params=params)

    def post(self, *path: str, data: Mapping[str, str | int]) -> Any:
        return self._call("POST", path, data=dict(data))

    def read(self, parse: Callable[[Any], T], *path: str, **params: str | int) -> T:
        """Get an answer and parse it."""
        answer = self.get(*path, **params)
        with self.parsing(*path):
            return parse(answer)

    def read_if_served(self, parse: Callable[[Any], T], *path: str, **params: str) -> T | None:
        """As `read`, but None if the path does not exist or we may not ask."""
        try:
            return self.read(parse, *path, **params)
        except ApiError as error:
            if error.status not in WITHHELD:
                raise
            return None

    @contextlib.contextmanager
    def parsing(self, *path: str) -> Iterator[None]:
        """Report an answer that cannot be parsed as the service's failure, not the user's."""
        try:
            yield
        except InvalidInput as error:
            message = f"/{'/'.join(path)} gave an odd answer: {error}"
            raise self._error(self.url, message) from None

    def _trust(self) -> bool | str:
        ca_file: str | None = self.option("ca_file")
        if ca_file and not os.path.exists(ca_file):
            raise options.bad_option(self.conf, "ca_file", f"{ca_file} does not exist", GROUP)
        return bool(self.option("verify_tls")) and (ca_file or True)

    def _call(self, method: str, path: tuple[str, ...], **content: Any) -> Any:
        """Ask each address in turn until one answers. A change is asked for only once."""
        first, count, failures = self._current, len(self.addresses), []
        for turn in range(count if method == "GET" else 1):
            at = (first + turn) % count
            try:
                return self._call_at(at, method, path, **content)
            except ApiError as error:
                if error.status is not None:
                    raise
                failures.append(str(error))
                self._current = (at + 1) % count
        raise ApiError("; ".join(failures))

    def _call_at(self, at: int, method: str, path: tuple[str, ...], **content: Any) -> Any:
        url, connection, what = (
            self.addresses[at],
            self._connections[at],
            f"{method} /{'/'.join(path)}",
        )
        escaped = "/".join(quote(part, safe=":@!") for part in path)
        with self._failures(url, what):
            try:
                response = connection.send(method, escaped, **content)
            except self._requests.ReadTimeout:
                if path[0] != "nodes":
                    raise
                # Proxmox waits for a silent node as long as we do. If it answers by itself, it
                # is that node which does not.
                connection.send("GET", "version")
                raise self._error(url, f"{what}: {path[1]} timed out", _NODE_TIMED_OUT) from None
            except self._requests.ConnectionError as error:
                # The server closes idle connections, so a read gets a second try.
                if method != "GET" or isinstance(error, self._requests.Timeout):
                    raise
                response = connection.send(method, escaped, **content)
            if response.status_code != 200:
                raise self._error(url, f"{what}: {_complaint(response)}", response.status_code)
            return response.json()["data"]

    @contextlib.contextmanager
    def _failures(self, url: str, what: str) -> Iterator[None]:
        try:
            yield
        except LoginRefused:
            raise self._error(url, f"logging in: {_REFUSED_LOGIN}", 401) from None
        except self._requests.exceptions.SSLError as error:
            raise self._error(
                url,
                f"TLS failed: {_root_cause(error)}; for Proxmox's own certificate, set ca_file "
                f"in [{GROUP}] to a copy of /etc/pve/pve-root-ca.pem",
            ) from None
        except self._requests.Timeout:
            seconds = self.option("timeout")
            raise self._error(url, f"{what}: timed out after {seconds:g} s") from None
        except self._requests.exceptions.InvalidURL:
            raise InvalidInput(f"{printable(url)}: not a valid address") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._error(url, f"{what}: the answer is not that of a Proxmox API") from None
        except OSError as error:
            raise self._error(url, f"{what}: {_root_cause(error)}") from None

    def _error(self, url: str, message: str, status: int | None = None) -> ApiError:
        # A server may repeat what it was sent.
        message = re.sub(rf"(?<!\w){re.escape(self._login.secret)}(?!\w)", "***", message)
        return ApiError(printable(f"{url}: {message[:1000]}"), status)


def _complaint(response: Any) -> str:
    """Why a request failed. The status line has the first line of it, and the body the rest."""
    if response.status_code == 401:
        return _REFUSED_LOGIN
    message, faults = response.reason or "", ""
    with contextlib.suppress(ValueError, AttributeError):
        body = response.json()
        if (whole := " ".join(str(body.get("message") or "").split())) not in message:
            message = whole
        for key, why in (body.get("errors") or {}).items():
            faults += f" ({key}: {str(why).strip()})"
    return f"{response.status_code} {message}".strip() + faults


def _root_cause(error: BaseException) -> str:
    """`Connection refused`, rather than the layers that requests wraps around it."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(getattr(error, "strerror", None) or error)
