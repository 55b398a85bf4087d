"""Write docs/reference/api.md from the docstrings: `python -m tests.api_reference`."""

import importlib
import inspect
from pathlib import Path

from tests.test_public_api import (
    MODULES,
    has_public_constructor,
    is_method,
    shown_members,
    signature,
)

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"


def summary(thing):
    text = inspect.getdoc(thing) or ""
    made_up = inspect.isclass(thing) and text.startswith(f"{thing.__name__}(")
    return "" if made_up else text


def one_line(thing):
    return " ".join(summary(thing).partition("\n\n")[0].split())


def call(name, function):
    return f"`{name}{signature(function).replace('(self, ', '(').replace('(self)', '()')}`"


def members(kind):
    """The attributes that need no words share a line. Each of the others has its own."""
    bare, worded = [], []
    for name in shown_members(kind):
        member = getattr(kind, name, None)
        if is_method(member):
            worded.append(f"- {call(name, member)}: {one_line(member)}".rstrip(": "))
        elif isinstance(member, property) and one_line(member):
            worded.append(f"- `{name}`: {one_line(member)}")
        elif not (has_public_constructor(kind) and name in inspect.signature(kind).parameters):
            bare.append(f"`{name}`")
    return [f"- {', '.join(bare)}", *worded] if bare else worded


def lines():
    yield "# API reference\n\nThe names that the manual shows. Only these are promised."
    seen = {}
    for module in map(importlib.import_module, MODULES):
        yield f"## `{module.__name__}`\n\n{summary(module)}"
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            yield f"### {name}"
            if (first := seen.setdefault(id(thing), title)) != title:
                yield f"The same as `{first}`."
            elif inspect.isclass(thing):
                if has_public_constructor(thing):
                    yield call(name, thing.__init__)
                yield from (one_line(thing), "\n".join(members(thing)))
            elif callable(thing):
                yield from (call(name, thing), one_line(thing))


def page():
    return "\n\n".join(filter(None, lines())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
