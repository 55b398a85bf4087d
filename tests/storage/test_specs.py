import pytest

from placement_sched.storage import match_spec
from tests.storage.helpers import passing, reported, space

CASES = {
    "plain text": ("gold", "gold", True),
    "plain text is not trimmed": ("gold", " gold", False),
    "a number is not its text": (5, "5", False),
    "a flag is not its text": (True, "True", False),
    "null equals null": (None, None, True),
    "null fails an operator": (None, "s!= a", False),
    "= means at least": (6, "= 5", True),
    "= below": (4, "= 5", False),
    "== converts text": ("1e3", "== 1000", True),
    "!= on a number": (4, "!= 5", True),
    "!= on a word": ("many", "!= 5", False),
    ">= at the bound": (5, ">= 5", True),
    "<= above": (5.5, "<= 5", False),
    "> is an operator": (6, "> 5", True),
    "> at the bound": (5, "> 5", False),
    "< is an operator": (4, "< 5", True),
    "an infinity is a number": ("inf", ">= 5", True),
    "the word infinite is not": ("infinite", ">= 5", False),
    "an operator needs its space": (5, ">=5", False),
    "a missing operand": (5, ">=", False),
    "a number operator on a mapping": ({"a": 1}, ">= 1", False),
    "s== with spaces": ("Open Source", "s== Open Source", True),
    "s!=": ("a", "s!= b", True),
    "s< is by letters": ("10", "s< 9", True),
    "s<=": ("b", "s<= a", False),
    "s>": ("b", "s> a", True),
    "s>=": ("a", "s>= a", True),
    "s< on a number": (5, "s< 6", False),
    "<in>": ("fast ssd", "<in> t s", True),
    "<in> on a number": (5, "<in> 5", False),
    "<or>": ("b c", "<or> a <or> b c", True),
    "<or> alone": ("a", "<or>", False),
    "<is> by truth": ("yes", "<is> True", True),
    "<is> False": (False, "<is> false", True),
    "nonsense is not false": ("banana", "<is> False", False),
}


@pytest.mark.parametrize(("value", "spec", "expected"), CASES.values(), ids=CASES)
def test_a_spec_alone_and_in_the_filter(value, spec, expected):
    assert match_spec(value, spec) is expected
    assert bool(passing(reported(space(x=value)), extra_specs={"x": spec})) is expected


KEYS = {
    "scoped": ({"capabilities:tier": "gold"}, True),
    "nested": ({"capabilities:hw:count": ">= 4"}, True),
    "nested below text": ({"capabilities:tier:deep": "x"}, False),
    "another scope is skipped": ({"vendor:raid": "6", "hw:count": "0"}, True),
    "missing": ({"absent": "s!= x"}, False),
    "one element of a list": ({"features": "snap"}, True),
    "a number in a list": ({"speeds": ">= 20"}, True),
    "no element of a list": ({"features": "<or> crypt <or> tape"}, False),
    "all specs must hold": ({"tier": "gold", "features": "tape"}, False),
    "another spelling": ({"storage_protocol": "fibre_channel"}, True),
    "no spelling escapes s!=": ({"storage_protocol": "s!= fc"}, False),
    "s!= another protocol": ({"storage_protocol": "s!= iSCSI"}, True),
}


@pytest.mark.parametrize(("specs", "expected"), KEYS.values(), ids=KEYS)
def test_keys(specs, expected):
    offer = {"tier": "gold", "hw": {"count": 4}, "features": ["snap", "dedup"], "speeds": [10, 25]}
    scheduler = reported(space(storage_protocol="FC", **offer))
    assert bool(passing(scheduler, extra_specs=specs)) is expected


def test_answers_follow_reports_through_more_keys_and_values_than_are_kept():
    scheduler = reported(space())
    for n in range(300):
        scheduler.report("h@a", space(serial=n, **{f"key{n % 70}": "x"}))
        assert passing(scheduler, extra_specs={"serial": f"== {n}", f"key{n % 70}": "x"})
        assert not passing(scheduler, extra_specs={"serial": f"!= {n}"})
        assert not passing(scheduler, extra_specs={f"key{(n + 1) % 70}": "x"})
    assert len(scheduler.session.state.grid.data) < 250
