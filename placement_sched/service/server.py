"""Run the service in this process: its socket, TLS and signals."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from typing import Any

import uvicorn
from oslo_config import cfg
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from placement_sched.acting.alerts import read_receivers
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.conf import bad_option, option
from placement_sched.exceptions import InvalidInput, PlacementError, ServiceError
from placement_sched.service.access import Token
from placement_sched.service.opts import SERVICE
from placement_sched.service.routes import build_app
from placement_sched.service.runtime import PlacementService
from placement_sched.support.reloading import on_reload
from placement_sched.support.wording import quoted

LOG = logging.getLogger(__name__)

# Seconds for which one thread may keep the interpreter. Python's own 5 ms would let a plan delay
# each placement many times over.
_SWITCH_INTERVAL = 0.0005
# Seconds in which a connection must send a request's head.
_HEAD_SECONDS = 10.0


def serve(cluster: str, listen: str, driver: Any, conf: cfg.ConfigOpts, **how: Any) -> None:
    """Serve until SIGTERM or SIGINT, then wait for the moves under way.

    `how` has the keyword arguments of `PlacementService`.
    """
    token = Token(conf)
    certificate = _certificate(conf)
    secure = certificate is not None or option(conf, "tls_proxy", SERVICE)
    with (
        _listening(listen, secure=secure) as listener,
        contextlib.closing(PlacementService(cluster, driver, conf, **how)) as service,
    ):
        config = uvicorn.Config(
            build_app(service, token),
            log_config=None,
            access_log=False,  # a client may put the token in a URL by mistake
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            http=_Connection,
            ws="none",
            ssl_certfile=certificate[0] if certificate else None,
            ssl_keyfile=certificate[1] if certificate else None,
            timeout_graceful_shutdown=10,
        )
        config.load()
        server, reloader = _Server(config, service), _Reloader(service, token, config.ssl)
        # uvicorn hands a stop signal on once it has ended, and there are moves to wait for still.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reloader.reload).start())
        sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.freeze()  # or each full collection would walk every module again, and stall requests
        service.start()
        host, port = listener.getsockname()[:2]
        address = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}"
        LOG.info("listening on %s:%s, and %s", address, port, service.mode)
        server.run([listener])
        LOG.info("stopping, once the moves under way have ended")


class _Connection(HttpToolsProtocol):
    """Hangs up on a client that sends no request. uvicorn's own timer stops at the first byte."""

    _timer: asyncio.TimerHandle | None = None
    _idle_since = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._idle_since = self.loop.time()
        self._check()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        super().connection_lost(exc)

    def _check(self) -> None:
        busy = self.cycle is not None and not self.cycle.response_complete
        if busy or self.transport.get_write_buffer_size():
            self._idle_since = self.loop.time()
        if (left := self._idle_since + _HEAD_SECONDS - self.loop.time()) > 0:
            self._timer = self.loop.call_later(left, self._check)
        else:
            self.transport.abort()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: PlacementService) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: Any) -> None:
        self._service.stopping.set()  # a plan under way answers with what it has
        super().handle_exit(sig, frame)


class _Reloader:
    """Reads the ini files, the site file and the certificate again: all of them, or none."""

    def __init__(self, service: PlacementService, token: Token, tls: ssl.SSLContext | None) -> None:
        self._service, self._token, self._tls = service, token, tls
        self._one_at_a_time = threading.Lock()
        on_reload(service.conf, self._prepare)

    def reload(self) -> None:
        with self._one_at_a_time:
            try:
                self._service.conf.mutate_config_files()
            except PlacementError as error:
                self._service.metrics.reloads.labels("failed").inc()
                LOG.error("not reloaded, so the old settings stay: %s", error)
            else:
                self._service.metrics.reloads.labels("done").inc()
                LOG.info("reloaded")

    def _prepare(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        ControlPolicy.of(conf)
        overlay_of(conf)
        read_receivers(conf)
        secret, certificate = self._token.read(conf), _certificate(conf)

        def take_over() -> None:
            self._token.renew(secret)
            if self._tls is not None and certificate is not None:
                self._tls.load_cert_chain(*certificate)
            self._service.refresh()

        return take_over


def _certificate(conf: cfg.ConfigOpts) -> tuple[str, str | None] | None:
    """Return the files of the certificate and its key, once they are known to load."""
    cert, key = (option(conf, name, SERVICE) or None for name in ("cert_file", "key_file"))
    if cert is None:
        if key is not None:
            raise bad_option(conf, "key_file", "needs cert_file too", SERVICE)
        return None
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(cert, key, password="")
    except OSError as error:
        cause = f"cannot load it with its key, which must be PEM without a password: {error}"
        raise bad_option(conf, "cert_file", cause, SERVICE) from None
    return cert, key


def _listening(listen: str, *, secure: bool) -> socket.socket:
    host, _, port = listen.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise InvalidInput(f"--listen: expected HOST:PORT, got {quoted(listen)}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, int(port), family, socket.SOCK_STREAM)[0][4]
        if not secure and not ipaddress.ip_address(address[0]).is_loopback:
            raise InvalidInput(
                f"--listen {listen}: the token would cross the network unencrypted; under "
                f"[{SERVICE}], set cert_file, or tls_proxy = true if a proxy in front does TLS"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise ServiceError(f"cannot listen on {listen}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
