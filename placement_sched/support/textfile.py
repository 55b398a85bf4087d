"""Read text as people save it, and write it atomically."""

import contextlib
import glob
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from placement_sched.exceptions import InvalidInput
from placement_sched.support.file_guard import FileGuard
from placement_sched.support.units import format_amount
from placement_sched.support.wording import redacted

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 4 << 30
_CHUNK = 1 << 24
_SQLITE = b"SQLite format 3\0"
# The first is a program's, and guards only the files that it has read. Each command adds its own.
_guards = [FileGuard("load it again, or give replace=True")]


@contextlib.contextmanager
def guarding_files() -> Iterator[FileGuard]:
    """Meanwhile, `write_text` refuses a file that has changed since this process last saw it."""
    _guards.append(FileGuard())
    try:
        yield _guards[-1]
    finally:
        _guards.pop()


def read_text(path: StrPath, *, limit: int = MAX_FILE_BYTES) -> str:
    """Return the file's text with `\\n` line ends, from UTF-8 or UTF-16 with or without a mark."""
    too_big = InvalidInput(f"{path}: over the size limit of {format_amount('disk', limit)}")
    data = bytearray()
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_big
            # A pipe or a device has no size to ask for.
            while chunk := file.read(_CHUNK):
                data += chunk
                if len(data) > limit:
                    raise too_big
                if b"\0\0\0\0\0\0\0\0" in chunk:
                    hint = f"; for a store, write sqlite:///{path}" if _SQLITE in chunk else ""
                    raise InvalidInput(f"{path}: not a text file{hint}")
    except OSError as error:
        raise InvalidInput(
            f"{redacted(str(path))}: cannot read: {error.strerror or error}"
        ) from None
    _guards[-1].note_read(os.path.realpath(path), data)
    return decode(data, str(path))


def decode(data: bytes | bytearray, source: str) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{source}: line {line}: not valid text; save the file as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_writable(path: StrPath) -> None:
    """Raise now if `write_text` is sure to fail later."""
    title = redacted(str(path))
    if os.path.isdir(path):
        raise InvalidInput(f"{title}: cannot write: it is a folder")
    if not os.path.exists(path) and not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise InvalidInput(f"{title}: cannot write: its folder is missing or read-only")
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.read(len(_SQLITE)) == _SQLITE:
                raise InvalidInput(f"{title}: cannot write: it is a SQLite database")


def forget_reading(path: StrPath) -> None:
    """Let a program overwrite this file, whatever has become of it since it was read."""
    _guards[0].forget(os.path.realpath(path))


def write_text(path: StrPath, text: str, *, private: bool = False) -> None:
    """Replace the file whole or not at all, keeping its owner and mode, following links.

    It refuses a file that has changed since it was read. A `private` one is the owner's alone.
    """
    check_writable(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # Such as /dev/stdout: renaming over it would replace the device.
            Path(path).write_text(text, encoding="utf-8")
        else:
            _replace(Path(os.path.realpath(path)), text.encode(), private)
    except OSError as error:
        raise InvalidInput(
            f"{redacted(str(path))}: cannot write: {error.strerror or error}"
        ) from None


def remove_with_drafts(path: StrPath) -> None:
    """Remove a file that nobody else writes, and what a killed `write_text` left beside it."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(f".{glob.escape(target.name[:100])}.????????.tmp"):
        draft.unlink(missing_ok=True)
    Path(path).unlink(missing_ok=True)


def _replace(target: Path, data: bytes, private: bool) -> None:
    new = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(new, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            if target.exists() and not private:
                _copy_access(target, new)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if len(_guards) > 1 or _guards[0].knows(str(target)):
            _guards[-1].replace(str(target), str(new), data)
        else:
            os.replace(new, target)
    finally:
        new.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the group, owner, mode and access lists of `old`, as far as we are allowed."""
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
    shutil.copystat(old, new)
