import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched.exceptions import InvalidInput
from placement_sched.storage import evaluate
from placement_sched.storage.expression.parser import MAX_DEPTH, MAX_LENGTH
from placement_sched.storage.weighers.goodness import GoodnessWeigher
from tests.storage.helpers import pools, reported, space

VARIABLES = {
    "stats": {"load": 0.75, "raid5": 2, "five": "5", "tier": "gold", "thin": True, "flag": "True"},
    "capabilities": {"hw": {"count": 4}, "none": None, "many": [1]},
}
VALUES = {
    "2 + 3 * 4": 14,
    "10 - 3 - 2": 5,
    "8 / 4 / 2": 1.0,
    "2 ^ 3 ^ 2": 512,
    "-2 ^ 2": -4,
    "2 ^ -1": 0.5,
    "2 * -3": -6,
    "2 ^ 100": 2.0**100,
    ".5": 0.5,
    "007": 7,
    "abs(-3) + min(4, 2, 9) + max(1, 2.5)": 7.5,
    "!1 == 0": True,
    "not 1 + 1": False,
    "1 < 2 < 3": True,
    "3 > 2 > 2": False,
    "1 <> 2": True,
    "1 > 2 > 1 / 0": False,
    "1 and 1 and 0": 0,
    "0 OR 0 || 7": 7,
    "1 or 0 and 0": 1,
    "0 && 1 / 0": 0,
    "0 and 1 ? 2 : 3": 0,
    "0 ? 1 : 0 ? 2 : 3": 3,
    "1 ? 0 ? 1 : 2 : 3": 2,
    "1 ? 2 : 1 / 0": 2,
    "0 < stats.load and 1": 1,
    "stats.load": 0.75,
    "stats.raid5": 2,
    'stats.five == "5"': True,
    "stats.thin + 1": 2,
    "stats.tier == gold": True,
    "stats.tier < 'silver'": True,
    "stats.tier == 1": False,
    "stats.flag == True": True,
    "capabilities.hw.count": 4,
    "False": False,
    "not False": True,
    "'a && b'": "a && b",
    "__import__": "__import__",
}


@pytest.mark.parametrize(("expression", "expected"), VALUES.items(), ids=VALUES)
def test_values(expression, expected):
    result = evaluate(expression, VARIABLES)
    assert (result, type(result)) == (expected, type(expected))


ERRORS = {
    "": "column 1: expected a value, found the end",
    "1 +": "column 4: expected a value",
    "(1": r"expected '\)'",
    "1 2": "column 3: expected an operator, found '2'",
    "7 % 2": "found '%'",
    "2 ** 3": r"found '\*'",
    '"open': "expected a value",
    "1 ? 2": "expected ':'",
    "1 / 0": "division by zero",
    "(0 - 8) ^ 0.5": "not a real number",
    "9 ^ 9 ^ 9 ^ 9": "too large",
    "10 ^ 300 * 10 ^ 300": "too large",
    "9" * 400: "a smaller number",
    "stats.tier * 999999999": "arithmetic on the text 'gold'",
    "stats.tier > 1": "cannot tell whether 'gold' > 1",
    "stats.absent": "stats.absent is missing",
    "stats.tier.__class__": "is missing",
    "capabilities.none": "not a number or text",
    "capabilities.many": "not a number or text",
    "open('x')": "'open' is not one of abs, min, max",
    "max(1)": "two or more",
    "abs(1, 2)": "one argument",
    "(" * 1000 + "1" + ")" * 1000: "nested more than",
    "-" * 1000 + "1": "nested more than",
    "2^" * 1000 + "1": "nested more than",
    "1" + "+1" * MAX_LENGTH: "over the limit",
}


@pytest.mark.parametrize(("expression", "cause"), ERRORS.items(), ids=[e[:20] for e in ERRORS])
def test_errors(expression, cause):
    with pytest.raises(InvalidInput, match=cause):
        evaluate(expression, VARIABLES)


@pytest.mark.parametrize(("expression", "variables"), [(None, {}), ("1", [])])
def test_bad_arguments(expression, variables):
    with pytest.raises(InvalidInput, match="expected"):
        evaluate(expression, variables)


@pytest.mark.parametrize(
    "expression",
    [
        "1" + "*1" * (MAX_LENGTH // 2 - 1),
        "(" * (MAX_DEPTH - 1) + "1" + "^1*1+0>0?1:0&&1||0)" * (MAX_DEPTH - 1),
    ],
    ids=["longest", "deepest"],
)
def test_the_limits_can_be_reached(expression):
    assert evaluate(expression) == 1
    assert reported(space(filter_function=expression)).rank(1)


CELLS = [0, 1, 2.5, -3, 60, 1e29, "7", "gold", "silver", "", "False", True, False, None, [1]]
WORDS = ["0", "1", "2", "0.5", "40", "gold", "''", "True", "False"]
NAMES = ["capabilities.a", "capabilities.b", "stats.free_capacity_gb", "volume.size", "qos.no", "#"]
SIGNS = ["+", "-", "*", "/", "^", "<", "<=", "==", "!=", ">", "and", "or"]
expressions = st.recursive(
    st.sampled_from(WORDS) | st.sampled_from(NAMES),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(SIGNS), inner),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("({} ? {} : {})".format, inner, inner, inner),
        st.builds("({}({}))".format, st.sampled_from(["!", "-", "+", "abs"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
    ),
    max_leaves=6,
)


class Rating(GoodnessWeigher):
    scale = "none"


@settings(max_examples=250)
@given(expressions)
def test_columns_agree_with_evaluating_each_pool(template):
    """`#` stands for a literal that differs from pool to pool."""
    offers, passes, ratings = {}, [], {}
    for n in range(45):
        function, free = template.replace("#", WORDS[n % 9]), [50, "unknown", None, 0][n % 4]
        own = {"a": CELLS[n % 15], "b": CELLS[n * 4 // 3 % 15]}
        offers[f"p{n}"] = space(
            free=free, filter_function=function, goodness_function=function, **own
        )
        known = {"capabilities": own, "stats": {"free_capacity_gb": free}, "volume": {"size": 3}}
        try:
            result = evaluate(function, known)
        except InvalidInput:
            result = 0
        passes += [f"h@a#p{n}"] if result and result != "False" else []
        fits = not isinstance(result, str) and 0 <= result <= 100
        ratings[f"h@a#p{n}"] = 100 if result is True else float(result) if fits else 0
    scheduler = reported(pools(**offers), filters=["driver"])
    assert sorted(dict(scheduler.rank(3))) == sorted(passes)
    assert dict(scheduler.rank(3, filters=[], weighers=[Rating])) == pytest.approx(ratings)
