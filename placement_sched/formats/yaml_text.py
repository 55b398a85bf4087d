"""YAML as plain data, built from PyYAML's events so that limits apply while reading."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.json_text import MAX_DEPTH, RepeatedKey
from placement_sched.model.fields import Null
from placement_sched.support.wording import quoted

# Aliases may add this many values, and this many more for each value that is written out.
MAX_ALIASED = 1_000_000
MAX_ALIASED_PER_VALUE = 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,30})", re.ASCII)
_DECIMAL = re.compile(r"-?\d{1,30}\.\d{1,30}(?:[eE][+-]?\d{1,2})?", re.ASCII)
_PLAIN_TAGS = re.compile(r"!|tag:yaml\.org,2002:(?:str|int|float|bool|null|map|seq)")
_END = object()


def _events(text: str) -> Iterator[Any]:
    return iter(yaml.parse(text, _LOADER))


def parse(text: str, *, typed: bool = False) -> Any:
    try:
        builder = _Builder(_events(text), typed)
        documents: list[Any] = []
        for event in builder.events:
            if isinstance(event, yaml.DocumentStartEvent):
                content = builder.value(0)
                if content is not None and not isinstance(content, Null):
                    if documents:
                        raise _at(event, "a second document starts here; keep one to a file")
                    documents.append(content)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        near = "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        hint = " (YAML is indented with spaces, not tabs)" if "\t" in near else ""
        raise InvalidInput(f"{place}not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput(f"not valid YAML: {str(error).splitlines()[0]}") from None
    if not documents:
        raise InvalidInput("the file holds no data")
    return documents[0]


def _at(event: Any, cause: str) -> InvalidInput:
    return InvalidInput(f"line {event.start_mark.line + 1}: {cause}")


class _Builder:
    def __init__(self, events: Iterator[Any], typed: bool) -> None:
        self.events, self._typed = events, typed
        # name -> the value, how many values it stands for, and how deep it goes
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._written = self._aliased = self._deepest = 0

    def value(self, depth: int) -> Any:
        return self._from(next(self.events), depth)

    def _from(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        kind = type(event)
        if kind is yaml.SequenceEndEvent or kind is yaml.MappingEndEvent:
            return _END
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag and not _PLAIN_TAGS.fullmatch(event.tag):
            raise _at(
                event,
                f"the tag {quoted(event.tag)} is not supported; quote text that starts with !",
            )
        if depth > MAX_DEPTH:
            raise _at(event, f"nested more than {MAX_DEPTH} levels deep")
        before, outer_deepest = self._written + self._aliased, self._deepest
        self._written += 1
        self._deepest = depth
        result: Any
        if kind is yaml.ScalarEvent:
            result = self._scalar(event.value) if event.implicit[0] and not is_key else event.value
            if event.tag and event.tag[0] == "!":
                raise _at(event, "quote text that starts with !")
        elif kind is yaml.SequenceStartEvent:
            result = []
            while (item := self.value(depth + 1)) is not _END:
                result.append(item)
        else:
            result = self._mapping(depth + 1)
        if event.anchor:
            size = self._written + self._aliased - before
            self._anchors[event.anchor] = result, size, self._deepest - depth
        self._deepest = max(self._deepest, outer_deepest)
        return result

    def _scalar(self, text: str) -> Any:
        if text in _NULLS:
            return None if self._typed else Null(text)
        if not self._typed:
            return text
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _DECIMAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, f"*{event.anchor} does not refer to a finished anchor")
        value, size, height = self._anchors[event.anchor]
        self._aliased += size
        self._deepest = max(self._deepest, depth + height)
        if self._aliased > MAX_ALIASED + MAX_ALIASED_PER_VALUE * self._written:
            raise _at(event, f"aliases expand past the limit of {MAX_ALIASED:,} values")
        if self._deepest > MAX_DEPTH:
            raise _at(event, f"nested more than {MAX_DEPTH} levels deep")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self.events:
            key = self._from(event, depth, is_key=True)
            if key is _END:
                break
            if not isinstance(key, str):
                raise _at(event, "a key must be text")
            value = self.value(depth)
            if key == "<<" and getattr(event, "implicit", (False,))[0]:
                for parent in value if isinstance(value, list) else [value]:
                    if not isinstance(parent, dict):
                        raise _at(event, "<< takes a mapping, or a list of mappings")
                    inherited = parent | inherited
            elif key in result:
                raise RepeatedKey(*_at(event, f"key {quoted(key)} is repeated").args)
            else:
                result[key] = value
        return inherited | result if inherited else result


def line_of(text: str, path: Sequence[str | int]) -> int | None:
    """The line where `path`, or the longest start of it that exists, is written."""
    try:
        node = yaml.compose(text.replace("\t", " "), _LOADER)
    except (yaml.YAMLError, UnicodeError):
        return None
    line = None
    for step in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            place = node = node.value[step]
        elif isinstance(node, yaml.MappingNode) and (
            found := [pair for pair in node.value if pair[0].value == step]
        ):
            place, node = found[0]
        else:
            break
        line = place.start_mark.line + 1
    return line


def dump(data: Any) -> str:
    text: str = yaml.dump(
        data,
        Dumper=_DUMPER,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=100,
    )
    return text
