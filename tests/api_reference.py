"""Write docs/reference/api.md from the docstrings: `python -m tests.api_reference`."""

import dataclasses
import importlib
import inspect
from pathlib import Path

from tests.test_public_api import MODULES, RESULTS, is_ours, signature

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"


def summary(thing):
    text = inspect.getdoc(thing) or ""
    made_up = inspect.isclass(thing) and text.startswith(f"{thing.__name__}(")
    return "" if made_up else text


def one_line(thing):
    return " ".join(summary(thing).split())


def call(name, function):
    return f"`{name}{signature(function).replace('(self, ', '(').replace('(self)', '()')}`"


def members(kind):
    owners = [owner for owner in reversed(kind.__mro__) if is_ours(owner)]
    found = {name: member for owner in owners for name, member in vars(owner).items()}
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]
        if kind.__name__ in RESULTS:
            yield f"- Fields: {', '.join(f'`{name}`' for name in names)}"
    for name, member in found.items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield f"- `{name}`: {one_line(member)}".rstrip(": ")
        elif inspect.isroutine(bound := getattr(kind, name)):
            yield f"- {call(name, bound)}: {one_line(bound)}".rstrip(": ")


def lines():
    yield "# API reference\n\nMade from the docstrings, by `python -m tests.api_reference`."
    seen = {}
    for module in map(importlib.import_module, MODULES):
        yield f"## `{module.__name__}`\n\n{summary(module)}"
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            yield f"### {name}"
            if (first := seen.setdefault(id(thing), title)) != title:
                yield f"The same as `{first}`."
            elif inspect.isclass(thing):
                if name not in RESULTS and is_ours(thing.__init__):
                    yield call(name, thing.__init__)
                yield from (summary(thing), "\n".join(members(thing)))
            elif callable(thing):
                yield from (call(name, thing), summary(thing))


def page():
    return "\n\n".join(filter(None, lines())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
