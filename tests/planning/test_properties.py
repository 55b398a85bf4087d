"""Random clusters: every plan replays safely, and its verdict agrees with brute force."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plans_replay import Replay
from placement_sched import planning
from placement_sched.filters import BaseFilter
from placement_sched.planning.search import strategy
from tests.planning import brute_force
from tests.planning.brute_force import small_clusters
from tests.planning.kit import checked, scheduler

# Each example runs a planner and a brute force. The `thorough` profile runs many more.
FEWER = settings(max_examples=settings().max_examples // 2)


def check_evacuation(document):
    plan, _ = checked("evacuate", document, ["h0"])
    left, moves = brute_force.best_evacuation(document, ["h0"])
    assert (plan.status, len(plan.stranded)) == ("impossible" if left else "complete", left)
    assert left or len(plan.moves) == moves


def check_repair(document):
    plan, _ = checked("repair", document)
    moves = brute_force.shortest_repair(document)
    assert plan.status == ("impossible" if moves is None else "complete")
    assert len(plan.moves) == moves or (moves is None and plan.stranded)


@FEWER
@given(small_clusters())
def test_evacuation_is_the_best_possible(document):
    check_evacuation(document)


@FEWER
@given(small_clusters())
def test_repair_is_the_shortest_possible(document):
    check_repair(document)


@FEWER
@given(small_clusters())
def test_the_solver_agrees_when_it_goes_first(document):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strategy, "_FEW_STATES", 0.5)
        check_evacuation(document)
        check_repair(document)


class AtMostTwo(BaseFilter):
    def host_passes(self, host, request):
        movers = {request.resource.id, *(other.id for other in request.companions)}
        return len(movers | {resource.id for resource in host.resources}) <= 2


@FEWER
@given(small_clusters(hosts=(3, 4), resources=(3, 5)))
def test_a_filter_that_reads_the_planned_state_binds_plans_and_proofs(document):
    def allows(replay, going):
        return all(
            sum(
                host in (going.get(key), where, "target" in r and r["host"])
                for (key, where), r in zip(
                    replay.where.items(), replay.resources.values(), strict=True
                )
            )
            <= 2
            for host in going.values()
        )

    plan, _ = checked("evacuate", document, ["h0"], filters=[AtMostTwo()])
    replay = Replay(document)
    for wave in plan.waves:
        going = {move.resource: move.target for move in wave}
        assert allows(replay, going)
        replay.shift(going)
    left, moves = brute_force.best_evacuation(document, ["h0"], allows=allows)
    assert (plan.status, len(plan.stranded)) == ("impossible" if left else "complete", left)
    assert left or len(plan.moves) == moves


class Harmless(BaseFilter):
    def host_passes(self, host, request):
        return True


@FEWER
@given(small_clusters(hosts=(3, 5)))
def test_a_filter_that_refuses_nothing_makes_no_loss_fatal(document):
    plain, watched = (
        planning.resilience(scheduler(document, filters=f)) for f in ([], [Harmless()])
    )
    assert {failure.lost for failure in watched.failures} <= {f.lost for f in plain.failures}


@FEWER
@given(small_clusters(hosts=(3, 5)), st.integers(1, 2))
def test_resilience_finds_exactly_the_fatal_losses(document, lose):
    replay = Replay(document)
    candidates = [
        name
        for name in replay.hosts
        if name in replay.open
        or (replay.state(name) == "maintenance" and name in replay.where.values())
    ]
    losses = itertools.combinations(candidates, min(lose, len(candidates)))
    fatal = {lost: n for lost in losses if (n := brute_force.fewest_lost(document, lost))}
    result = planning.resilience(scheduler(document), lose)
    assert {failure.lost: len(failure.stranded) for failure in result.failures} == fatal
    partial = "unknown" in map(replay.state, replay.hosts)
    partial |= any(
        replay.state(resource.get("target") or resource["host"]) == "offline"
        for resource in document["resources"]
        if resource.get("state") != "stopped"
    )
    assert result.status == ("unsafe" if fatal else "unknown" if partial else "safe")


@FEWER
@given(small_clusters(hosts=(3, 6), resources=(4, 14), wishes=True), st.sampled_from([0, 0.1, 0.3]))
def test_rebalance_is_safe_and_final(document, threshold):
    plan, replay = checked("rebalance", document, threshold)
    assert plan.imbalance["after"] == pytest.approx(replay.imbalance())
    again, _ = checked("rebalance", replay.document(), threshold)
    # Where not all can be mended, there are many ways to mend a part.
    assert again.moves == () or plan.stranded


@FEWER
@given(small_clusters(hosts=(3, 5), resources=(4, 9), wishes=True), st.integers(0, 4))
def test_max_moves_counts_resources(document, most):
    plan, _ = checked("rebalance", document, 0, most)
    assert len(plan.moves) <= most


@FEWER
@given(small_clusters(hosts=(3, 5), resources=(4, 8), wishes=True), st.data())
def test_the_order_of_the_input_makes_no_difference(document, data):
    shuffled = {key: data.draw(st.permutations(items)) for key, items in document.items()}
    for job, args in (("evacuate", ["h0"]), ("rebalance", [])):
        assert checked(job, document, *args)[0] == checked(job, shuffled, *args)[0]
