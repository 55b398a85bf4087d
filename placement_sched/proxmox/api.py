"""The HTTP API through proxmoxer, with every failure as an `ApiError`."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.proxmox.access import find_login, parse_url
from placement_sched.proxmox.opts import GROUP, OPTS
from placement_sched.support.extras import require
from placement_sched.support.wording import printable

FORBIDDEN = 403
# Proxmox answers 501 for a path that it does not have; a proxy before it may say 404.
NO_SUCH_PATH = (404, 501)
WITHHELD = (FORBIDDEN, *NO_SUCH_PATH)
# The node that we talk to could not get an answer from the node that the request is about.
NODE_UNREACHABLE = range(595, 600)
_CONNECTIONS = 64
_REFUSED_LOGIN = "the credentials were refused; an account with a second factor needs a token"


class ApiError(ServiceError):
    """`status` is the HTTP status, or None if no usable answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """One login, which threads may share."""

    def __init__(self, url: str, conf: cfg.ConfigOpts | None = None) -> None:
        self._conf = options.prepared(conf)
        self._conf.register_opts(OPTS, group=GROUP)
        endpoint = parse_url(url)
        self.url, self._base = endpoint.url, f"{endpoint.url}/api2/json"
        self._requests = require("requests", "proxmox", "the Proxmox API")
        self._https = require("proxmoxer.backends.https", "proxmox", "the Proxmox API")
        self._login = find_login(endpoint, self._conf)
        # What goes in clear to this machine must not take a detour through a proxy.
        self._proxies = {"no_proxy": endpoint.host} if endpoint.is_plain else {}
        # ProxmoxAPI would join these same parts, but it follows redirects and knows only TLS.
        self._session = self._https.ProxmoxHttpSession()
        self._session.mount(self.url, self._requests.adapters.HTTPAdapter(1, _CONNECTIONS))
        self._log_in()

    def _log_in(self) -> None:
        login = self._login
        common = {
            "timeout": self.option("timeout"),
            "verify_ssl": self._trust(),
            "proxies": dict(self._proxies),
        }
        if login.token_name:
            auth = self._https.ProxmoxHTTPApiTokenAuth(
                login.user, login.token_name, login.secret, **common
            )
        else:
            with self._failures("logging in"):
                auth = self._https.ProxmoxHTTPAuth(
                    login.user, login.secret, base_url=self._base, **common
                )
        self._session.auth = auth

    def option(self, name: str) -> Any:
        return options.option(self._conf, name, GROUP)

    def close(self) -> None:
        self._session.close()

    def get(self, *path: str, **params: str | int) -> Any:
        return self._call("GET", path, params=params)

    def post(self, *path: str, data: Mapping[str, str | int]) -> Any:
        return self._call("POST", path, data=dict(data))

    @contextlib.contextmanager
    def parsing(self, *path: str) -> Iterator[None]:
        """An answer that we cannot read is the service's failure, not the user's."""
        try:
            yield
        except InvalidInput as error:
            raise self._error(f"/{'/'.join(path)} gave an odd answer: {error}") from None

    def _trust(self) -> bool | str:
        ca_file: str | None = self.option("ca_file")
        if ca_file and not os.path.exists(ca_file):
            raise options.bad_option(self._conf, "ca_file", f"{ca_file} does not exist", GROUP)
        return bool(self.option("verify_tls")) and (ca_file or True)

    def _call(self, method: str, path: tuple[str, ...], **content: Any) -> Any:
        what = f"{method} /{'/'.join(path)}"
        url = "/".join([self._base, *(quote(part, safe=":@!") for part in path)])

        def send() -> Any:
            return self._session.request(
                method,
                url,
                allow_redirects=False,
                proxies=dict(self._proxies),
                # Left to itself, proxmoxer drops the ticket once a load balancer sets a cookie.
                cookies=self._session.auth.get_cookies(),
                **content,
            )

        with self._failures(what):
            try:
                response = send()
            except self._https.AuthenticationError:
                # Nothing was sent: the ticket, unused for two hours, was too old to renew.
                self._log_in()
                response = send()
            except self._requests.ConnectionError as error:
                # The server closes idle connections, so a read gets a second try.
                if method != "GET" or isinstance(error, self._requests.Timeout):
                    raise
                response = send()
            if response.status_code != 200:
                raise self._error(f"{what}: {_complaint(response)}", response.status_code)
            return response.json()["data"]

    @contextlib.contextmanager
    def _failures(self, what: str) -> Iterator[None]:
        try:
            yield
        except self._https.AuthenticationError:
            raise self._error(f"{what}: {_REFUSED_LOGIN}", 401) from None
        except self._requests.exceptions.SSLError as error:
            raise self._error(
                f"TLS failed: {_root_cause(error)}; for Proxmox's own certificate, set ca_file "
                f"in [{GROUP}] to a copy of /etc/pve/pve-root-ca.pem"
            ) from None
        except self._requests.Timeout:
            raise self._error(f"{what}: timed out after {self.option('timeout'):g} s") from None
        except self._requests.exceptions.InvalidURL:
            raise InvalidInput(f"{printable(self.url)}: not a valid address") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._error(f"{what}: the answer is not that of a Proxmox API") from None
        except OSError as error:
            raise self._error(f"{what}: {_root_cause(error)}") from None

    def _error(self, message: str, status: int | None = None) -> ApiError:
        # A server may repeat what it was sent.
        message = re.sub(rf"(?<!\w){re.escape(self._login.secret)}(?!\w)", "***", message)
        return ApiError(printable(f"{self.url}: {message[:1000]}"), status)


def _complaint(response: Any) -> str:
    """Proxmox puts its message in the status line, and faults of parameters in the body."""
    if response.status_code == 401:
        return _REFUSED_LOGIN
    words = f"{response.status_code} {response.reason}".strip()
    with contextlib.suppress(ValueError, AttributeError, KeyError, TypeError):
        faults = response.json()["errors"].items()
        words += "".join(f" ({key}: {str(why).strip()})" for key, why in faults)
    return words


def _root_cause(error: BaseException) -> str:
    """`Connection refused`, rather than the layers that requests wraps around it."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(getattr(error, "strerror", None) or error)
