"""Write docs/reference/api.md, the index of public names: `python -m tests.api_reference`."""

import importlib
import inspect
import os
import re
from collections import defaultdict

from tests.test_public_api import CLASS_PATHS, DOCS, MODULES, pages, shown_members

PAGE = DOCS / "reference" / "api.md"
INTRODUCTION = """\
# Public names

A release promises these names, with those of their arguments and members that the manual shows.
Each is listed after the page that teaches it. For a signature, use Python's `help()`."""


def teacher(module, name):
    """Of the pages that show a name, the one that explains it with most of what goes with it."""
    thing = getattr(module, name)
    if inspect.isclass(thing):
        parts = shown_members(thing)
    else:
        parts = inspect.signature(thing).parameters if callable(thing) else ()
    showing = {path: words for path, words in pages().items() if name in words}

    def merit(path):
        prose = re.sub(r"```(?s:.*?)```", "", path.read_text("utf-8"))
        is_explained = bool(re.search(rf"[`.]{name}[`(]", prose))
        return is_explained, sum(word in showing[path] for word in (*parts, *module.__all__))

    return max(showing, key=merit, default=None)


def link(path):
    title = path.read_text("utf-8").partition("\n")[0].removeprefix("# ").partition(":")[0]
    return f"[{title}]({os.path.relpath(path, PAGE.parent)})"


def section(module):
    taught = defaultdict(list)
    for name in module.__all__:
        if path := teacher(module, name):  # test_public_api.py fails on a name that has none
            taught[path].append(f"`{name}`")
    lines = [f"- {link(path)}: {', '.join(names)}" for path, names in taught.items()]
    return f"## `{module.__name__}`\n\n" + "\n".join(lines)


def page():
    sections = [section(importlib.import_module(name)) for name in MODULES]
    for path in CLASS_PATHS:
        module, _, name = path.rpartition(".")
        guide = DOCS / "openstack" / f"{module.rpartition('.')[2]}.md"
        sections.append(f"## `{module}`\n\n- {link(guide)}: `{name}`")
    return "\n\n".join([INTRODUCTION, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
