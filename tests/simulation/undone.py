"""Safeguards that can be switched off, to show that the simulation notices each one's absence."""

from unittest import mock

from placement_sched.acting import reconcile
from placement_sched.acting.claims import is_claim
from placement_sched.acting.execution.apply import Execution
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster import clock
from placement_sched.drivers import calls
from placement_sched.scheduling import gaps
from tests.simulation.scene import simulate


def _after(owner, name, spoil):
    """Patch a function, so that `spoil` gets its result and its arguments."""
    real = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *given: spoil(real(*given), *given))


def _stopped_guest_ends_claim(merged, merger):
    shown = {each.id: each for each in merger._seen.resources}
    return [shown.get(each.id, each) if is_claim(each) else each for each in merged]


def _nothing(*_, **__):
    return None


UNDONE = {
    "a claim holds until its guest runs": lambda: _after(
        reconcile._Merger, "_resources", _stopped_guest_ends_claim
    ),
    "claims count elapsed time": lambda: _after(
        clock.Clock, "__init__", lambda _, own, *__: setattr(own, "elapsed", own.seconds)
    ),
    "a missing guest waits for a second read": lambda: mock.patch.object(
        reconcile._Merger, "_missed_before", lambda *_: True
    ),
    "hidden guests are a gap": lambda: _after(
        calls, "observe", lambda cluster, _: cluster.replaced(gaps=None)
    ),
    "hidden guests may be members of a rule": lambda: mock.patch.object(
        gaps, "_looks_far", _nothing
    ),
    "a host that is being patched takes no claim": lambda: mock.patch.object(
        SharedRecord, "close_hosts", _nothing
    ),
    "commands count claims": lambda: mock.patch.object(SharedRecord, "take", _nothing),
    "the service counts the moves of commands": lambda: mock.patch.object(
        SharedRecord, "_tell", _nothing
    ),
    "each move is checked as it begins": lambda: mock.patch.object(
        Execution, "_last_check", lambda own, convoy, _: _only_announce(own, convoy)
    ),
}


def _only_announce(execution, convoy):
    for move in convoy:
        execution._lookout.record.begin(move.resource, move.target)


def first_to_notice(safeguard, seeds):
    """Return the first scene that ends in a violation only without this safeguard, or None."""
    for seed in seeds:
        with UNDONE[safeguard]():
            scene = simulate(seed)
        if scene.violation and not simulate(seed).violation:
            return scene
    return None
