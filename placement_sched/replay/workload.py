"""A workload: requests, each with the times at which it starts and ends."""

import contextlib
import functools
import math
import re
from array import array
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource, fields
from placement_sched.model.fields import FieldError
from placement_sched.replay.records import records
from placement_sched.support import progress
from placement_sched.support.textfile import StrPath, read_text
from placement_sched.support.wording import counted, quoted

MAX_ROWS = 5_000_000
_MAX_BYTES = 1 << 30
# About the year 5000, in seconds. A larger number is in some other unit.
_LATEST = 1e11
_DAY_FIRST = re.compile(r"(\d\d?)\.(\d\d?)\.(\d{4})")
_YEAR_FIRST = re.compile(r"(\d{4})[/-](\d\d?)[/-](\d\d?)")


@dataclass(repr=False)
class Workload:
    """Requests in the order of their file. `load_workload` makes one."""

    source: str
    # Whether its times were dates. They are kept as seconds since 1970 then.
    has_dates: bool = False
    ids: list[str] = field(default_factory=list)
    # Each request's resource, but for its id. Equal ones are shared.
    resources: list[Resource] = field(default_factory=list)
    starts: "array[float]" = field(default_factory=lambda: array("d"))
    ends: "array[float]" = field(default_factory=lambda: array("d"))
    lines: "array[int]" = field(default_factory=lambda: array("L"))

    def __len__(self) -> int:
        return len(self.ids)

    def place_of(self, index: int) -> str:
        return f"{self.source}: line {self.lines[index]}"


def load_workload(path: StrPath) -> Workload:
    """Read a CSV or JSON Lines file with `id`, `start`, `end`, classes and `label.KEY`."""
    text, workload = read_text(path, limit=_MAX_BYTES), Workload(str(path))
    if (lines := text.count("\n")) > MAX_ROWS + 1:
        raise InvalidInput(f"{path}: over the limit of {counted(MAX_ROWS, 'row')}")
    seen: dict[str, int] = {}
    try:
        for number, record in records(text):
            try:
                _add(workload, record, seen)
            except InvalidInput as error:
                raise InvalidInput(f"line {number}: {error}") from None
            workload.lines.append(number)
            if not len(workload) % 20_000:
                progress.report("Reading the workload", number, lines)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    if not workload:
        raise InvalidInput(f"{path}: has no requests")
    if workload.ids[-1].lower() in ("total", "sum"):
        raise InvalidInput(f"{workload.place_of(-1)}: this looks like a row of totals; remove it")
    return workload


def _add(workload: Workload, record: dict[str, Any], seen: dict[str, int]) -> None:
    given = {name: value for name, value in record.items() if value not in ("", None)}
    for name in ("id", "start"):
        if name not in given:
            raise InvalidInput(f"{name} is missing")
    key = fields.argument("id", fields.name, given.pop("id"))
    if key in seen:
        raise InvalidInput(f"the id {quoted(key)} is on line {workload.lines[seen[key]]} too")
    start, is_date = fields.argument("start", _time, given.pop("start"))
    end, ends_on_date = math.inf, is_date
    if "end" in given:
        end, ends_on_date = fields.argument("end", _time, given.pop("end"))
    if not workload:
        workload.has_dates = is_date
    if not is_date == ends_on_date == workload.has_dates:
        raise InvalidInput("give every start and end in seconds, or every one as a date")
    if end < start:
        raise InvalidInput("its end is before its start")
    for name, value in given.items():
        if isinstance(value, list | dict):
            raise InvalidInput(f"{name}: expected a number or text, got {quoted(value)}")
    workload.resources.append(_resource(*given, *given.values()))
    seen[key] = len(workload)
    workload.ids.append(key)
    workload.starts.append(start)
    workload.ends.append(end)


@functools.lru_cache(maxsize=4096, typed=True)
def _resource(*flat: Any) -> Resource:
    """The resource for some column names, followed by as many values."""
    given = dict(zip(flat, flat[len(flat) // 2 :], strict=False))
    labels = {name[6:]: given.pop(name) for name in list(given) if name.startswith("label.")}
    try:
        resource = Resource("-", given, labels=labels)
    except FieldError as error:
        hint = "; a column of text is named label.KEY" if "not a number" in error.cause else ""
        raise InvalidInput(f"{error.path[-1]}: {error.cause}{hint}") from None
    if not any(resource.demand.values()):
        raise InvalidInput("it asks for nothing: give cpu, memory or another class")
    return resource


def _time(value: object) -> tuple[float, bool]:
    """Seconds, and whether they were given as a date. A date without a zone is in UTC."""
    with contextlib.suppress(InvalidInput):
        if abs(seconds := fields.number(value)) <= _LATEST:
            return seconds, False
    text = str(value).strip().removesuffix(" UTC")
    text = _DAY_FIRST.sub(r"\3-\2-\1", text, count=1)
    text = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text, count=1)
    with contextlib.suppress(ValueError, OverflowError):
        if "-" in text:
            return fields.epoch(datetime.fromisoformat(re.sub(r" (\d:)", r" 0\1", text))), True
    raise InvalidInput(f"{quoted(value)} is not seconds, nor a date written as 2026-01-31 08:00")
