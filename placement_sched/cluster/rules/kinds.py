"""The filter class of each kind of rule, for code that has no chain at hand."""

from typing import Any

from placement_sched.model.rule import FILTER_NAMESPACE
from placement_sched.support import loader

# By `Rule.kind`. A `RuleFilter` enters itself here when it is defined.
FILTER_CLASSES: dict[str, Any] = {}


def filter_class(kind: str) -> Any:
    """The filter of that kind, whether or not it is enabled; None if none is installed."""
    if kind not in FILTER_CLASSES:
        installed = kind in loader.installed(FILTER_NAMESPACE)
        found = loader.load_class(FILTER_NAMESPACE, kind, "filter") if installed else None
        FILTER_CLASSES.setdefault(kind, found)
    return FILTER_CLASSES[kind]
