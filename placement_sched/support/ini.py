"""Read an ini file as people save it, with line numbers."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from placement_sched.exceptions import InvalidInput
from placement_sched.support.textfile import StrPath, read_text

MAX_BYTES = 4 << 20

_HEADER = re.compile(r"\[([^\]]+)\]\s*(?:[#;].*)?")
_ASSIGNMENT = re.compile(r"([\w.-]+)\s*([=:])\s*(.*)")
# A comment begins at a # or ; that follows a space and is outside quotes.
_QUOTED = r"""(?<!\w)"[^"]*"|(?<!\w)'[^']*'"""
_COMMENT = re.compile(rf"{_QUOTED}|(\s[#;])")
# In a password or a command only a lone # begins one, so that `a #b` and `a ; b` stay whole.
_COMMENT_AFTER_FREE_TEXT = re.compile(rf"{_QUOTED}|(\s#(?:\s|$))")
_FREE_TEXT = re.compile(r"[\w.-]*(?:password|secret|token|command)\s*[=:]", re.IGNORECASE)


class IniOption(NamedTuple):
    path: str
    line: int
    # More than one only in other programs' sections, where an option may be repeatable.
    values: list[str]

    @property
    def place(self) -> str:
        return f"{self.path}: line {self.line}"

    def __repr__(self) -> str:
        return f"<set on line {self.line}>"  # a value may be a password


Section = dict[str, IniOption]


def read_all(paths: tuple[StrPath, ...]) -> dict[str, Section]:
    """Merge files, and the `*.conf` of folders by name. A later value wins, as in oslo.config."""
    merged: dict[str, Section] = {}
    for path in paths:
        for file in sorted(Path(path).glob("*.conf")) if Path(path).is_dir() else [path]:
            for name, section in read(file).items():
                known = merged.setdefault(name, {})
                for key, option in section.items():
                    earlier = known[key].values if key in known else []
                    known[key] = option._replace(values=earlier + option.values)
    return merged


def read(path: StrPath) -> dict[str, Section]:
    """The file's sections. Errors never quote a line, which might hold a password."""
    sections: dict[str, Section] = {}
    name: str | None = None
    last: IniOption | None = None
    indent, is_free_text = 0, False
    for number, line in enumerate(read_text(path, limit=MAX_BYTES).split("\n"), 1):
        text, depth = line.strip(), len(line) - len(line.lstrip())
        if not text or text[0] in "#;":
            continue
        continues = last is not None and depth > indent
        is_free_text = bool(_FREE_TEXT.match(text)) or (continues and is_free_text)
        text = _without_comment(text, _COMMENT_AFTER_FREE_TEXT if is_free_text else _COMMENT)
        found = _ASSIGNMENT.fullmatch(text)
        if header := _HEADER.fullmatch(text):
            name = header[1].strip().lower()
            name, last = "DEFAULT" if name == "default" else name, None
            sections.setdefault(name, {})
        elif last is not None and depth > indent and not (found and found[2] == "="):
            last.values[-1] += f"\n{text}"
        elif found is None:
            raise InvalidInput(f"{path}: line {number}: expected 'option = value' or '[section]'")
        elif name is None:
            raise InvalidInput(f"{path}: line {number}: a [section] must come before any option")
        else:
            ours = name.startswith("placement_sched")
            key = found[1].lower().replace("-", "_") if ours else found[1]
            last, indent = sections[name].setdefault(key, IniOption(str(path), number, [])), depth
            if ours and last.values:
                raise InvalidInput(
                    f"{path}: line {number}: {key} is already set on line {last.line}"
                )
            last.values.append(_unquoted(found[3]))
    return sections


def tidied(sections: Mapping[str, Section]) -> Iterator[str]:
    """The sections as lines that oslo.config reads in the same way."""
    for name, section in sections.items():
        yield f"[{name}]\n"
        for key, option in section.items():
            for value in option.values:
                # oslo.config forgives a list's trailing comma, but not a mapping's.
                first, *more = value.rstrip("," if name == "placement_sched" else "").split("\n")
                yield f'{key} = "{first}"\n'
                yield from (f" {line}\n" for line in more)


def _without_comment(text: str, pattern: re.Pattern[str]) -> str:
    start = next((found.start() for found in pattern.finditer(text) if found[1]), len(text))
    return text[:start].rstrip()


def _unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in ("'", '"') and value[0] == value[-1] else value
