"""Several kinds of rule at once, with groups, stopped resources and moves under way."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from placement_sched import planning
from placement_sched.audit import audit
from placement_sched.planning.search import proofs, strategy
from tests.planning.brute_force import small_clusters
from tests.planning.kit import scheduler
from tests.rules.oracle import rule_of
from tests.rules.test_kinds import Mover

FEWER = settings(max_examples=settings().max_examples // 3, phases=[Phase.generate])


@st.composite
def mixtures(draw):
    document = draw(small_clusters(hosts=(3, 5), resources=(3, 5), calm=draw(st.booleans())))
    ids = [each["id"] for each in document["resources"]]
    for each in document["resources"]:
        each["labels"] = {"part": draw(st.sampled_from("pq"))}
    for each in document["hosts"]:
        rack = each.get("labels", {}).get("rack", "c")
        each["labels"] = {"rack": rack, "zone": "near" if rack in "ab" else "far"}
    kinds = st.sampled_from(["gang", "gang", "partition", "spread", "budget"])
    for n, kind in enumerate(draw(st.lists(kinds, min_size=1, max_size=2))):
        members = draw(st.lists(st.sampled_from(ids), min_size=2, max_size=3, unique=True))
        rule = rule_of(kind, f"new{n}", match=None, resources=members)
        if kind != "budget":
            rule["across"] = draw(st.sampled_from(["rack", "rack", "zone"]))
        document["rules"] = [*document["rules"][-2:], rule]
    return document


JOBS = {
    "evacuate": lambda s: planning.evacuate(s, ["h0"], 3, survive=0),
    "repair": lambda s: planning.repair(s, 3, survive=0),
    "rebalance": lambda s: planning.rebalance(s, time_limit=3, threshold=0),
    "consolidate": lambda s: planning.consolidate(s, time_limit=3),
}


def broken(s):
    found = (f for f in audit(s) if f.kind == "violation" and f.severity == "error")
    return {name for finding in found for name in finding.rules if name.startswith("new")}


@pytest.mark.parametrize("job", JOBS)
@FEWER
@given(document=mixtures())
def test_every_plan_can_be_applied_and_breaks_no_rule(job, document):
    s = scheduler(document)
    before, plan = broken(s), JOBS[job](s)
    assert not any("a filter refused" in note for note in plan.notes)
    result = planning.apply(planning.Plan("complete", plan.moves), s, Mover())
    assert result.status == "complete", json.dumps([document, result.to_dict()])
    assert broken(s) <= (set() if (job, plan.status) == ("repair", "complete") else before)


@pytest.mark.parametrize("job", ["evacuate", "repair"])
@FEWER
@given(document=mixtures())
def test_no_shortcut_calls_a_possible_plan_impossible(job, document):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strategy, "_FEW_STATES", 0.5)
        quick = JOBS[job](scheduler(document))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proofs, "by_counting", lambda goal, reach: None)
        patch.setattr(proofs, "_keep_gangs_together", lambda goal, reach: None)
        patch.setattr(proofs._StandingRefusals, "narrow", lambda *_: None)
        patch.setattr(strategy, "_FEW_STATES", 10**6)
        thorough = JOBS[job](scheduler(document))
    assert {quick.status, thorough.status} != {"complete", "impossible"}
