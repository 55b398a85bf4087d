"""The commands of a page that needs a real platform, which test_docs.py leaves to slow tests."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def commands_of(page, **stand_ins):
    text = (DOCS / page).read_text(encoding="utf-8")
    for example, real in stand_ins.items():
        text = text.replace(example, real)
    return [line.split()[1:] for line in text.splitlines() if line.startswith("placement-sched ")]
