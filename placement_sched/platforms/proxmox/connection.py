"""A logged-in HTTP session. Importing this module needs the `proxmox` extra."""

import ssl
import threading
import time
from typing import Any

from proxmoxer.backends import https
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context

from placement_sched.platforms.proxmox.access import Endpoint, Login, LoginRefused

_CONNECTIONS = 64
# Proxmox accepts a ticket for two hours.
_TICKET_SECONDS = 3600


class Connection:
    """Sends requests to one node, and may be shared by threads.

    `trust` is the path of a CA, True for the public ones, or False to check nothing. ProxmoxAPI
    would join these same parts, but it follows redirects and takes no TLS context.
    """

    def __init__(self, endpoint: Endpoint, login: Login, trust: bool | str, timeout: float) -> None:
        self._base = f"{endpoint.url}/api2/json"
        self._settings = {"timeout": timeout, "verify": trust, "allow_redirects": False}
        # What goes in clear to this machine must not take a detour through a proxy.
        self._proxies = {"no_proxy": endpoint.host} if endpoint.is_plain else {}
        self._session = https.ProxmoxHttpSession()
        adapter = _ClusterCaAdapter if isinstance(trust, str) else HTTPAdapter
        self._session.mount(endpoint.url, adapter(1, _CONNECTIONS))
        self._session.auth = (
            https.ProxmoxHTTPApiTokenAuth(login.user, login.token_name, login.secret)
            if login.token_name
            else _TicketAuth(self, login)
        )

    def send(self, method: str, path: str, **content: Any) -> Any:
        return self._session.request(
            method, f"{self._base}/{path}", proxies=dict(self._proxies), **self._settings, **content
        )

    def close(self) -> None:
        self._session.close()


class _ClusterCaAdapter(HTTPAdapter):
    """Verifies in full, but accepts a root CA without the `keyUsage` extension.

    Proxmox made its CAs without it before pve-cluster 9.1.2, and from Python 3.13 on the default
    TLS context refuses them.
    """

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, ssl_context=_lenient_context(), **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=_lenient_context(), **options)


def _lenient_context() -> ssl.SSLContext:
    context = create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _TicketAuth(https.ProxmoxHTTPAuthBase):  # type: ignore[misc]
    """Logs in with a password, and again before the ticket expires.

    proxmoxer's own class logs in outside the session, and so without its TLS context.
    """

    def __init__(self, connection: Connection, login: Login) -> None:
        super().__init__()
        self._connection, self._login = connection, login
        self._lock = threading.Lock()
        self._ticket, self._csrf_token, self._renew_at = "", "", 0.0

    def __call__(self, request: Any) -> Any:
        with self._lock:
            if time.time() >= self._renew_at:
                self._log_in()
        others = request.headers.get("Cookie")  # such as a load balancer's
        request.headers["Cookie"] = "; ".join(
            filter(None, [others, f"PVEAuthCookie={self._ticket}"])
        )
        if request.method != "GET":
            request.headers["CSRFPreventionToken"] = self._csrf_token
        return request

    def _log_in(self) -> None:
        form = {"username": self._login.user, "password": self._login.secret}
        no_auth = https.ProxmoxHTTPAuthBase()
        response = self._connection.send("POST", "access/ticket", data=form, auth=no_auth)
        if response.status_code != 200 or (answer := response.json()["data"]).get("NeedTFA"):
            raise LoginRefused
        self._ticket, self._csrf_token = answer["ticket"], answer["CSRFPreventionToken"]
        self._renew_at = time.time() + _TICKET_SECONDS
