"""Move one guest, and find out where it really is.

Migrations are peer to peer: the source's daemon runs them to their end, or undoes them, whatever
becomes of us. One that a client runs would leave the guest paused if the client died.
"""

import contextlib
import time
from concurrent.futures import Future
from functools import partial

import libvirt

from placement_sched import Resource
from placement_sched.drivers import MoveFailed, MoveTimeout, TargetRefused
from placement_sched.exceptions import ServiceError
from placement_sched.platforms.libvirt import autostart
from placement_sched.platforms.libvirt.guests import Guest, Phase, find, is_gone, phase_of
from placement_sched.platforms.libvirt.link import Link, Silent
from placement_sched.platforms.libvirt.power import POLL, Switch
from placement_sched.platforms.libvirt.reader import Reader
from placement_sched.platforms.libvirt.survey import Surveyor

_ALWAYS = libvirt.VIR_MIGRATE_PEER2PEER
_PERSISTENT = libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
_LIVE = (
    libvirt.VIR_MIGRATE_LIVE
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
)
_KEEP_FILES = libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM
_ABOUT_THE_TARGET = (
    libvirt.VIR_ERR_CPU_INCOMPATIBLE,
    libvirt.VIR_ERR_CONFIG_UNSUPPORTED,
    libvirt.VIR_ERR_NO_NETWORK,
    libvirt.VIR_ERR_NO_NWFILTER,
    libvirt.VIR_ERR_NO_SECRET,
    libvirt.VIR_ERR_NO_STORAGE_POOL,
    libvirt.VIR_ERR_NO_STORAGE_VOL,
)


class Migration:
    def __init__(
        self, reader: Reader, guest: Resource, source: str, target: str, timeout: float
    ) -> None:
        self._reader, self._guest, self._source, self._target = reader, guest, source, target
        self._from, self._to = reader.link(source), reader.link(target)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._uuid = guest.labels.get("uuid")

    def run(self, mode: str, *, tunnelled: bool, patience: float) -> None:
        try:
            self._run(mode, tunnelled, patience)
        except (Silent, libvirt.libvirtError) as error:
            raise MoveTimeout(f"cannot tell where {self._guest.id} is: {error}") from None

    def _run(self, mode: str, tunnelled: bool, patience: float) -> None:
        restart = mode == "relocate" and self._guest.state != "stopped"
        self._wait_until_still(None)  # an earlier run may have begun it
        if not self._has_arrived():
            guest = self._checked(restart)
            self._reader.memory.expect(self._to.uri, guest.resource)
            switch = Switch(self._from, guest.resource, self._source, self._timeout)
            if restart and not switch.shut_down(patience):
                raise self._failed("it did not shut down")
            try:
                self._migrate(live=guest.phase == "running" and not restart, tunnelled=tunnelled)
            except MoveFailed:
                if restart:
                    switch.start()
                raise
        self._read(self._to)  # which gives it its autostart back
        if restart:
            try:
                Switch(self._to, self._guest, self._target, self._timeout).start()
            except ServiceError as error:  # MoveFailed would say that it is on its source
                raise MoveTimeout(str(error)) from None

    def _checked(self, restart: bool) -> Guest:
        """Return the guest as it is now, if it may still go."""
        if (guest := self._read(self._from)) is None:
            raise MoveFailed(f"{self._guest.id} is on neither {self._source} nor {self._target}")
        now, self._uuid = guest.resource, guest.resource.labels["uuid"]
        ties = [now.pin_reason] if now.pin_reason else guest.needs.ties_at_rest if restart else []
        if ties:
            raise self._failed("; ".join(ties))
        if now.lock:
            raise self._failed(f"it is locked: {now.lock}")
        if self._guest.state == "stopped" and guest.phase != "stopped":
            raise self._failed("it has been started, and the move was checked for a stopped guest")
        if self._phase(self._to) not in (None, "stopped"):
            raise self._failed(f"it is active on {self._target} too")
        return guest

    def _migrate(self, *, live: bool, tunnelled: bool) -> None:
        flags = _ALWAYS | (_LIVE if live else libvirt.VIR_MIGRATE_OFFLINE)
        flags |= libvirt.VIR_MIGRATE_TUNNELLED if live and tunnelled else 0

        def migrate(connection: libvirt.virConnect) -> None:
            domain = connection.lookupByUUIDString(self._uuid)
            persistent = domain.isPersistent()
            if starts_with_host := persistent and domain.autostart():
                autostart.note(domain, self._target)
            try:
                domain.migrateToURI3(self._to.uri, {}, flags | (_PERSISTENT if persistent else 0))
            except libvirt.libvirtError:
                if starts_with_host:
                    with contextlib.suppress(libvirt.libvirtError):
                        autostart.note(domain, None)
                raise

        # A daemon serves only a few calls at once on one connection, and this one lasts.
        call = Link(self._from.uri, self._from.timeout).begin(migrate)
        cancelled = self._wait_until_still(call)
        if self._has_arrived():
            return
        if self._phase(self._from) is None:
            raise MoveTimeout(f"{self._guest.id} has left {self._source}, but is not on its target")
        error = call.exception()
        if cancelled:
            raise self._failed(f"its migration took over {self._timeout:g} s, and was cancelled")
        if isinstance(error, libvirt.libvirtError) and error.get_error_code() in _ABOUT_THE_TARGET:
            raise self._failed(error, TargetRefused)
        raise self._failed(error or "libvirt reported success, but it has not moved")

    def _wait_until_still(self, call: Future[None] | None) -> bool:
        """Wait until no migration is under way, and return whether ours had to be cancelled."""
        deadline, cancelled = self._deadline, False
        while (pending := call is not None and not call.done()) | self._is_migrating():
            if time.monotonic() > deadline:
                if cancelled or not pending:
                    raise MoveTimeout(
                        f"{self._guest.id} is still migrating after {self._timeout:g} s"
                    )
                deadline, cancelled = time.monotonic() + self._from.timeout, True
            if cancelled:
                with contextlib.suppress(libvirt.libvirtError):  # not begun yet, or just over
                    self._from.ask(lambda c: c.lookupByUUIDString(self._uuid).abortJob())
            time.sleep(POLL)
        return cancelled

    def _is_migrating(self) -> bool:
        return self._phase(self._from) in ("leaving", "arriving")

    def _has_arrived(self) -> bool:
        """Whether it is on the target alone. A copy that is only a leftover is cleared away."""
        here = self._phase(self._from)
        try:
            there = self._phase(self._to)
            # The target is still finishing, or still clearing away a migration that failed.
            while there == "arriving" and time.monotonic() < self._deadline:
                time.sleep(POLL)
                there = self._phase(self._to)
        except Silent as error:
            if here == "running" and not self._is_half_migrated():
                raise self._failed(error, TargetRefused) from None
            raise
        if here == there == "running" or there == "arriving":
            raise MoveTimeout(f"{self._guest.id} is active on {self._source} and {self._target}")
        if here == "stopped" and there == "running":
            self._from.ask(self._undefine)
            return True
        return here is None and there is not None

    def _is_half_migrated(self) -> bool:
        guest = self._read(self._from)
        return guest is None or guest.resource.error is not None

    def _undefine(self, connection: libvirt.virConnect) -> None:
        if domain := find(connection, self._guest.id, self._uuid):
            domain.undefineFlags(_KEEP_FILES)

    def _phase(self, link: Link) -> Phase | None:
        return link.ask(partial(_phase, self._guest.id, self._uuid))

    def _read(self, link: Link) -> Guest | None:
        def read(connection: libvirt.virConnect) -> Guest | None:
            domain = find(connection, self._guest.id, self._uuid)
            return domain and Surveyor(connection, self._reader.shared_paths).guest(domain)

        return link.ask(read)

    def _failed(self, cause: object, kind: type[MoveFailed] = MoveFailed) -> MoveFailed:
        return kind(f"{self._guest.id} is still on {self._source}: {cause}")


def _phase(name: str, uuid: str | None, connection: libvirt.virConnect) -> Phase | None:
    try:
        return phase_of(domain)[0] if (domain := find(connection, name, uuid)) else None
    except libvirt.libvirtError as error:
        if is_gone(error):
            return None
        raise
