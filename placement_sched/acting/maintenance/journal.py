"""How far a maintenance has come, in a file, so that the next run can go on from there."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from placement_sched.acting.lock import digest, is_database, short_name
from placement_sched.acting.record import state_folder
from placement_sched.drivers.routing import scheme_of
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.model import fields
from placement_sched.model.value import plain
from placement_sched.planning.plan import Move
from placement_sched.support.textfile import StrPath, remove_with_drafts, write_text

VERSION = 1


def default_path(source: str, driver: object, *, create: bool) -> Path:
    """Return where a cluster's journal is kept, whichever of its addresses `source` is."""
    folder = state_folder()
    try:
        if create:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if folder.stat().st_mode & 0o007:  # as release 0.2 made it
                folder.chmod(0o700)
    except OSError as error:
        raise InvalidInput(f"{folder}: {error.strerror}; name a file with --journal") from None
    names = [short_name(source, driver), short_name(source)]
    if scheme_of(source) and not is_database(source):
        # Release 0.2 named a journal by the URL's host, with or without its port.
        address = urlsplit(source).netloc.rpartition("@")[2].lower()
        names += [digest(address), digest(address.rpartition(":")[0])]
    paths = [folder / f"maintain-{name}.json" for name in names]
    return next(filter(Path.exists, paths), paths[0])


def enter_as_only_journal(path: Path, usual: Path) -> None:
    """Refuse a new journal while another of this cluster is unfinished, and note where it is.

    A run that began afresh would take closed hosts and stopped resources for the normal state.
    """
    link, is_usual = Path(f"{usual}.elsewhere"), path.resolve() == usual.resolve()
    for other in (usual, link):
        if os.path.exists(other):
            raise InvalidInput(
                f"{other.resolve()}: this maintenance is unfinished; "
                "give that file as --journal to go on, or to abort it"
            )
    try:
        link.unlink(missing_ok=True)
        if not is_usual:
            link.symlink_to(path.resolve())
    except OSError as error:
        raise InvalidInput(f"{link}: {error.strerror}") from None


def _names(given: object) -> list[str]:
    return list(fields.each(fields.name, given))


def _by_id(parse: fields.Parser, given: object) -> dict[str, Any]:
    return dict(fields.keyed(lambda _, item: parse(item), given))


def _waves(given: object) -> list[list[Move]]:
    return [list(wave) for wave in fields.each(partial(fields.each, Move.from_dict), given)]


_PARSERS: Mapping[str, fields.Parser] = {
    **dict.fromkeys(
        ("hosts", "left_out", "done", "away", "batch", "was_closed", "ran", "stopped"), _names
    ),
    "began": fields.text,
    "homes": partial(_by_id, fields.name),
    "places": partial(_by_id, _names),
    "route": _waves,
}


@dataclass
class Journal:
    """Each step is written down before it is taken, and may be taken twice."""

    path: StrPath | None
    began: str
    hosts: list[str]
    # The hosts that were down when a maintenance of all hosts began.
    left_out: list[str] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    # The resources that earlier batches could not bring home.
    away: list[str] = field(default_factory=list)
    # By id, the host and any target of what has been moved, for a source that cannot tell.
    places: dict[str, list[str]] = field(default_factory=dict)

    # The batch under way. Of its hosts: those found in maintenance, and those whose command ran.
    batch: list[str] = field(default_factory=list)
    was_closed: list[str] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)
    # By id, where each resource that has to leave was at first.
    homes: dict[str, str] = field(default_factory=dict)
    # The waves that were begun. The way home is the same backwards.
    route: list[list[Move]] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: StrPath | None) -> Self | None:
        """Return what an earlier run left at the path, if anything."""
        if path is None or not os.path.exists(path):
            return None
        file = read_data(path)
        with file.blamed():
            data = {"left_out": [], **fields.mapping(file.data)}
            if data.keys() != {"version", *_PARSERS} or str(data["version"]) != str(VERSION):
                raise InvalidInput("not a journal of 'maintain' that this release can read")
            return cls(path, **{k: fields.argument(k, p, data[k]) for k, p in _PARSERS.items()})

    def write(self) -> None:
        if self.path is not None:
            data = {"version": VERSION} | {key: plain(getattr(self, key)) for key in _PARSERS}
            write_text(
                self.path, json.dumps(data, indent=1, ensure_ascii=False) + "\n", private=True
            )

    def end_batch(self, away: list[str]) -> None:
        self.done += self.batch
        self.away += away
        self.batch, self.was_closed, self.ran, self.stopped = [], [], [], []
        self.homes, self.route = {}, []
        self.write()

    def remove(self) -> None:
        if self.path is not None:
            remove_with_drafts(self.path)
