"""Proxmox's section files (`rules.cfg` and its kin), and the API rows that mirror them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import Parser
from placement_sched.platforms.proxmox import values
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.support.wording import quoted, suggestion

# By type of section, the parser of each key.
Schema = Mapping[str, Mapping[str, Parser]]

_LINE = re.compile(r"([^\s:]+)(\s*:)?\s*(.*)", re.DOTALL)


@dataclass
class Section:
    kind: str
    name: str
    # Such as `rules.cfg: line 4`.
    place: str
    values: dict[str, Any] = field(default_factory=dict)


def parse_sections(text: str, source: str, schema: Schema, notes: Notes) -> list[Section]:
    """Parse a file. As in Proxmox, an unknown, invalid or repeated key is only warned of."""
    sections: dict[tuple[str, str], Section] = {}
    section = None
    for number, line in enumerate(text.split("\n"), 1):
        place, found = f"{source}: line {number}", _LINE.fullmatch(line.strip())
        if not line.strip():
            section = None
        elif line.lstrip().startswith("#"):
            continue
        elif found and found[2] and (found[1].lower() in schema or not line[0].isspace()):
            section = _opened(found[1].lower(), found[3], place, schema, notes)
            if sections.setdefault((section.kind, section.name), section) is not section:
                raise InvalidInput(f"{place}: {section.kind} {section.name!r} is repeated")
        elif section is None or not found:
            raise InvalidInput(
                f"{place}: {quoted(line.strip())} is in no section; one starts with a line such "
                f"as '{next(iter(schema))}: ID' and ends at an empty line"
            )
        elif section.kind in schema:
            _set(section, found[1].lower(), found[3] or "1", place, schema, notes)
    return [section for section in sections.values() if section.kind in schema]


def sections_of(
    rows: Any, source: str, name_key: str, schema: Schema, notes: Notes
) -> list[Section]:
    """The same sections from an API answer, whose rows carry further keys such as `digest`."""
    sections = []
    for row in values.rows(rows):
        kind = str(row.get("type", next(iter(schema))))
        section = _opened(kind, row.get(name_key), source, schema, notes)
        if kind in schema:
            for key in schema[kind].keys() & row.keys():
                _set(section, key, row[key], f"{source}: {section.name}", schema, notes)
            sections.append(section)
    return sections


def _opened(kind: str, name: object, place: str, schema: Collection[str], notes: Notes) -> Section:
    try:
        section = Section(kind, fields.name(name), place)
    except InvalidInput as error:
        raise InvalidInput(f"{place}: the id of this section: {error}") from None
    if kind not in schema:
        hint = suggestion(kind, schema)
        notes.warn(f"{place}: skipping a section of the unknown type {quoted(kind)}{hint}")
    return section


def _set(section: Section, key: str, value: Any, place: str, schema: Schema, notes: Notes) -> None:
    parsers = schema[section.kind]
    if key not in parsers:
        notes.warn(f"{place}: dropping the unknown key {quoted(key)}{suggestion(key, parsers)}")
    elif key in section.values:
        notes.warn(f"{place}: dropping the repeated key {key!r}")
    else:
        try:
            section.values[key] = parsers[key](value)
        except InvalidInput as error:
            notes.warn(f"{place}: dropping {key!r}: {error}")
