"""A connection to one host's daemon. No call through it can hang the caller."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

import libvirt

from placement_sched.exceptions import ServiceError

T = TypeVar("T")

# A call to a frozen daemon cannot be cancelled, so only this many are left behind for one host.
_MOST_STUCK = 4

# libvirt would print each error, as well as raise it.
libvirt.registerErrorHandler(lambda *_: None, None)


class Silent(ServiceError):
    """The host's daemon does not answer."""


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run on a daemon thread. An executor's thread, if stuck, would keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="libvirt", daemon=True).start()
    return future


class Link:
    def __init__(self, uri: str, timeout: float) -> None:
        self.uri, self.timeout = uri, timeout
        self._connection: libvirt.virConnect | None = None
        self._stuck: list[Future[object]] = []

    def ask(self, question: Callable[[libvirt.virConnect], T], timeout: float | None = None) -> T:
        """Return the answer. Raise `Silent`, or the `libvirtError` with which the host refused."""
        self._stuck = [call for call in self._stuck if not call.done()]
        if len(self._stuck) >= _MOST_STUCK:
            raise self._silent("earlier calls have not returned")
        call, seconds = self.begin(question), timeout or self.timeout
        if not wait([call], seconds).done:
            self._stuck.append(call)  # type: ignore[arg-type]
            self._connection = None
            raise self._silent(f"no reply in {seconds:g} s")
        return call.result()

    def begin(self, question: Callable[[libvirt.virConnect], T]) -> Future[T]:
        def put() -> T:
            connection = self._open()
            try:
                return question(connection)
            except libvirt.libvirtError as error:
                if not _is_alive(connection):
                    raise self._silent(error) from None
                raise

        return in_background(put)

    def close(self) -> None:
        """Let go of the connection. The binding closes it once no call uses it."""
        self._connection = None

    def _open(self) -> libvirt.virConnect:
        connection = self._connection
        if connection is None or not _is_alive(connection):
            try:
                connection = self._connection = libvirt.open(self.uri)
            except libvirt.libvirtError as error:
                raise self._silent(error) from None
        return connection

    def _silent(self, cause: object) -> Silent:
        return Silent(f"libvirt does not answer at {self.uri}: {cause}")


def _is_alive(connection: libvirt.virConnect) -> bool:
    with contextlib.suppress(libvirt.libvirtError):
        return bool(connection.getLibVersion())
    return False
