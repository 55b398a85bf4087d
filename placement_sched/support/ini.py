"""Read an ini file as people save it, with line numbers."""

import re
from typing import NamedTuple

from placement_sched.exceptions import InvalidInput
from placement_sched.support.textfile import StrPath, read_text

MAX_BYTES = 4 << 20

_HEADER = re.compile(r"\[([^\]]+)\]\s*(?:[#;].*)?")
_COMMENT = re.compile(r"\s[#;]")
_ASSIGNMENT = re.compile(r"([\w.-]+)\s*([=:])\s*(.*)")


class IniOption(NamedTuple):
    line: int
    # More than one only in other programs' sections, where an option may be repeatable.
    values: list[str]

    def __repr__(self) -> str:
        return f"<set on line {self.line}>"  # a value may be a password


Section = dict[str, IniOption]


def read(path: StrPath) -> dict[str, Section]:
    """The file's sections. Errors never quote a line, which might hold a password."""
    sections: dict[str, Section] = {}
    name: str | None = None
    last: IniOption | None = None
    indent = 0
    for number, line in enumerate(read_text(path, limit=MAX_BYTES).split("\n"), 1):
        text = line.strip()
        depth = len(line) - len(line.lstrip())
        if name == "placement_sched":  # elsewhere, a # may be part of a password or a command
            text = _COMMENT.split(text, 1)[0].rstrip()
        found = _ASSIGNMENT.fullmatch(text)
        if not text or text[0] in "#;":
            continue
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
            last, indent = sections[name].setdefault(key, IniOption(number, [])), depth
            if ours and last.values:
                raise InvalidInput(
                    f"{path}: line {number}: {key} is already set on line {last.line}"
                )
            last.values.append(found[3])
    return sections


def render(sections: dict[str, Section]) -> str:
    lines = []
    for name, settings in sections.items():
        lines.append(f"[{name}]")
        for key, setting in settings.items():
            # oslo.config forgives a list's trailing comma, but not a mapping's.
            values = [v.rstrip(",") if name == "placement_sched" else v for v in setting.values]
            lines += [f"{key} = {value}".replace("\n", "\n  ") for value in values]
    return "\n".join(lines) + "\n"
