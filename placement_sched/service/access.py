"""Who may call the service: the token, and the check of it before every route."""

import base64
import binascii
import hmac
import os
from collections.abc import Mapping

from oslo_config import cfg
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput
from placement_sched.service.opts import SERVICE

VARIABLE = "PLACEMENT_SCHED_TOKEN"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="placement-sched", charset="UTF-8"'}
_SIGN_IN = (
    "The password is missing or wrong. "
    "Reload this page, and give the service's token as the password, with any user name."
)


class Token:
    """The secret that clients must show. It comes from the environment, or else from the ini."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        # Taken out, so that the commands which move guests do not inherit it.
        self._from_environment = os.environ.pop(VARIABLE, "").strip()
        self._secret = self.read(conf)

    def read(self, conf: cfg.ConfigOpts) -> bytes:
        token = self._from_environment or (option(conf, "token", SERVICE) or "").strip()
        if not token:
            raise InvalidInput(
                f"the service needs a token: set {VARIABLE}, or token under [{SERVICE}]; "
                "'openssl rand -hex 32' makes one"
            )
        return os.fsencode(token)

    def renew(self, secret: bytes) -> None:
        self._secret = secret

    def matches(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self._secret)


class RequireToken:
    """Refuses a request without the token before its body is read. Only `/healthz` is open."""

    def __init__(self, app: ASGIApp, token: Token) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or scope["path"] == "/healthz"
        refusal = None if is_open else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        scheme, given = scheme.lower(), given.strip()
        if scheme == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                given = b""
        if scheme not in (b"basic", b"bearer") or not self._token.matches(given):
            if b"text/html" in headers.get(b"accept", b""):
                return PlainTextResponse(_SIGN_IN, 401, _CHALLENGE)
            advice = "send the token as 'Authorization: Bearer TOKEN'"
            return JSONResponse({"error": advice}, 401, _CHALLENGE)
        # A browser repeats a password by itself, also for a form on somebody else's page.
        is_browser = b"origin" in headers or b"sec-fetch-site" in headers
        is_write = scheme == b"basic" and is_browser and scope["method"] != "GET"
        if is_write and not _is_own_button(scope["method"], headers):
            cause = "a browser's password is good only for reading, and for the page's own buttons"
            return JSONResponse({"error": cause}, 403)
        return None


def _is_own_button(method: str, headers: Mapping[bytes, bytes]) -> bool:
    """Whether the service's own page sent this. No form can send a PUT, and no page these headers.

    `Sec-Fetch-Site` comes first, since a proxy may change `Host`. Plain HTTP may lack it.
    """
    if site := headers.get(b"sec-fetch-site"):
        return method == "PUT" and site == b"same-origin"
    return method == "PUT" and headers.get(b"origin", b"").partition(b"://")[2] == headers.get(
        b"host"
    )
