"""Rolling maintenance as a library, on a cluster that does as it is told."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched.control import maintain
from placement_sched.drivers import MoveFailed
from placement_sched.exceptions import InvalidInput
from tests.acting.control.kit import APART, World

PINNED = {"mobility": "pinned", "pin_reason": "passthrough device"}
LOCKED = {"lock": "backup"}


class Patcher:
    """The command: it checks that its host is empty."""

    def __init__(self, world):
        self.world, self.hosts = world, []

    def __call__(self, host):
        running = [g for g in self.world.guests.values() if g.get("state") != "stopped"]
        assert host not in {guest["host"] for guest in running}
        self.hosts.append(host)


def patch(world, hosts="abc", conf=None, **more):
    patcher = Patcher(world)
    more.setdefault("execute", True)
    return maintain(world.scheduler(conf), world, list(hosts), patcher, **more), patcher.hosts


def gib(host, size, **own):
    return host, 0, {"demand": {"memory": f"{size}G"}, **own}


def test_the_schedule_shows_order_batches_and_downtime_and_changes_nothing():
    world = World("abcd", ct=("b", 0, {"live_migration": False}), gpu=("c", 0, PINNED), x=("a",))
    result, patched = patch(world, "dcba", execute=False, batch=2, stop_stranded=True)
    assert (result.status, patched, world.moves) == ("complete", [], [])
    shown = [(b.hosts, b.restarted, b.stopped) for b in result.batches]
    assert shown == [(("d", "c"), (), ("gpu",)), (("b", "a"), ("ct",), ())]
    assert json.loads(json.dumps(result.to_dict()))["dry_run"]


ALONE = {
    "room": World(x=gib("a", 20), y=gib("b", 20)),
    "a rule": World(rules=APART, p=("a",), q=("b",)),
}


@pytest.mark.parametrize("world", ALONE.values(), ids=ALONE)
def test_hosts_share_a_batch_only_at_no_cost(world):
    result, _ = patch(world, "ab", execute=False, batch=2, stop_stranded=True)
    assert [(b.hosts, b.stopped) for b in result.batches] == [(("a",), ()), (("b",), ())]


def test_a_batch_keeps_the_quorum():
    world = World("abcde")
    world.rest["quorum"] = {"extra_votes": 0}
    result, _ = patch(world, "abcde", batch=5)
    assert ["".join(batch.hosts) for batch in result.batches] == ["ab", "cd", "e"]


def voting(world):
    world.rest["quorum"] = {}
    return world


SURVIVING = {
    "room for two to be down": (World("abcd", x=gib("a", 20), y=gib("b", 20)), ["a", "b"], ""),
    "room for all": (World("abcd", x=gib("a", 2), y=gib("b", 2)), ["ab"], ""),
    "no room": (World(x=gib("a", 20), y=gib("b", 20)), ["a", "b"], "would not survive the loss"),
    "votes for two to be down": (voting(World("abcde", x=("a",))), ["a", "b"], ""),
    "no votes": (voting(World("abcd", x=("a",))), ["a", "b"], "quorum"),
    "a guest that stays and stops": (World("abcd", gpu=("a", 0, PINNED), x=("a",)), ["a"], ""),
    "a pin on another host": (World("abcd", gpu=("b", 0, PINNED)), ["a"], "losing b is fatal"),
}


@pytest.mark.parametrize(("world", "batches", "why"), SURVIVING.values(), ids=SURVIVING)
def test_the_rest_survives_a_further_loss_while_a_batch_is_down(world, batches, why):
    before, hosts = copy.deepcopy(world.guests), "".join(batches)
    more = {"batch": 2, "stop_stranded": True}
    assert patch(world, hosts, execute=False, **more)[0].status == "complete"
    result, patched = patch(world, hosts, survive=1, **more)
    assert ["".join(batch.hosts) for batch in result.batches] == batches
    assert result.status == ("blocked" if why else "complete")
    assert sorted(patched) == ([] if why else list(hosts))
    assert why in result.reason
    assert world.guests == before


BLOCKED = {
    "a pin on the last host": (lambda w: w.add("gpu", "c", 0, PINNED), {}, "passthrough"),
    "a restart": (
        lambda w: w.add("ct", "c", 0, {"live_migration": False}),
        {"restarts": False},
        "ct",
    ),
    "no quorum": (lambda w: w.rest.update(quorum={"quorate": False}), {}, "no quorum"),
    "its last vote": (
        lambda w: (w.rest.update(quorum={}), w.hosts["c"].update(votes=5)),
        {},
        "quorum",
    ),
    "an empty host is down, and its vote": (
        lambda w: (w.rest.update(quorum={}), w.hosts.update(d={"state": "unknown"})),
        {},
        "2 of 4 votes",
    ),
    "a host is down": (lambda w: w.hosts["b"].update(state="unknown"), {}, "b is unknown"),
    "a partial view": (lambda w: w.blind_spots.append("guests are hidden"), {}, "hidden"),
}


@pytest.mark.parametrize(("spoil", "more", "why"), BLOCKED.values(), ids=BLOCKED)
def test_nothing_begins_unless_all_of_it_can_be_done(spoil, more, why, tmp_path):
    spoil(world := World(x=("a",)))
    result, patched = patch(world, journal=tmp_path / "j", **more)
    assert (result.status, patched, world.moves) == ("blocked", [], [])
    assert why in result.reason
    assert not (tmp_path / "j").exists()


def test_only_what_ran_and_cannot_leave_is_stopped_and_started():
    world = World(gpu=("a", 0, PINNED), off=("a", 0, PINNED | {"state": "stopped"}), x=("a",))
    before = copy.deepcopy(world.guests)
    result, patched = patch(world, "a", stop_stranded=True)
    assert (result.status, patched, result.batches[0].stopped) == ("complete", ["a"], ("gpu",))
    assert world.guests == before


def test_a_guest_that_the_schedule_did_not_name_is_never_stopped():
    world = World(x=("a",), y=("b",))
    world.while_moving = lambda: world.add("late", "a", 0, PINNED)
    result, patched = patch(world, stop_stranded=True)
    assert (result.status, patched) == ("failed", [])
    assert "late cannot leave" in result.reason
    assert "state" not in world.guests["late"]


def test_a_host_that_was_found_closed_stays_closed():
    world, hooked = World(x=("b",)), []
    world.hosts["a"]["state"] = "maintenance"
    scheduler = world.scheduler()
    hooks = {"close": hooked.append, "reopen": hooked.append}
    assert (
        maintain(scheduler, world, "a", Patcher(world), execute=True, **hooks).status == "complete"
    )
    assert (hooked, scheduler.manager.host("a").state) == ([], "maintenance")


def test_a_guest_that_cannot_go_home_is_named_and_the_rest_goes_on():
    world = World(x=("a",), y=("a",))

    def run(host):
        world.rest["rules"] = [
            {"name": "r", "type": "host-affinity", "resources": ["x"], "hosts": ["b", "c"]}
        ]

    result = maintain(world.scheduler(), world, ["a", "b"], run, execute=True)
    assert (result.status, result.away, world.guests["y"]["host"]) == ("partial", ("x",), "a")


def test_a_guest_deleted_or_moved_by_hand_meanwhile_does_no_harm():
    world = World("abcd", x=("a",), y=("a",), z=("b",))

    def run(host):
        if host == "a":
            del world.guests["x"], world.guests["z"]
            world.guests["y"]["host"] = "d" if world.guests["y"]["host"] != "d" else "c"

    result = maintain(world.scheduler(), world, ["a", "b"], run, execute=True)
    assert (result.status, world.guests["y"]["host"]) == ("complete", "a")


def test_a_guest_that_someone_else_takes_away_first_is_no_failure():
    world = World("abcd", x=("a",))

    def overtake():
        world.guests["x"]["host"], world.while_moving = "d", lambda: None
        raise MoveFailed("x is on d, which the plan did not expect")

    world.while_moving = overtake
    result, patched = patch(world, "a")
    assert (result.status, patched, world.moves) == ("complete", ["a"], ["x:d>a"])


def test_guests_that_made_room_go_home_too():
    world = World(big=gib("a", 24), m=gib("b", 12), n=gib("c", 12))
    before = copy.deepcopy(world.guests)
    result, _ = patch(world, "a")
    assert (result.status, len(world.moves), world.guests) == ("complete", 4, before)


def test_a_lock_that_stays_halts_before_the_command(configured):
    world = World(x=("a", 0, LOCKED), y=("a",))
    result, patched = patch(world, conf=configured("placement_sched_apply", move_timeout=0.05))
    assert (result.status, patched, len(world.moves)) == ("failed", [], 1)
    assert "locked (backup)" in result.reason


FAILURES = {
    "a move": (lambda w: setattr(w, "error", MoveFailed("disk full")) or {}, "disk full"),
    "the command": (
        lambda w: {"run": "sh -c 'echo no mirror >&2; exit 3'", "health": "true"},
        "exited with 3: no mirror",
    ),
    "health": (lambda w: {"health": lambda host: False}, "health returned False"),
    "an exit code": (lambda w: {"run": lambda host: 1}, "run returned 1; only None"),
    "close": (lambda w: {"close": "false", "reopen": "true"}, "close command exited with 1"),
}


@pytest.mark.parametrize("abort", [False, True], ids=["resumed", "aborted"])
@pytest.mark.parametrize(("spoil", "why"), FAILURES.values(), ids=FAILURES)
def test_it_halts_at_the_first_failure(configured, tmp_path, spoil, why, abort):
    world = World(x=("a",), y=("b",), gpu=("a", 0, PINNED))
    before, conf = (
        copy.deepcopy(world.guests),
        configured("placement_sched_control", health_timeout=0.05),
    )
    scheduler, patcher = world.scheduler(conf), Patcher(world)
    usual = {"run": patcher, "execute": True, "journal": tmp_path / "j", "stop_stranded": True}
    result = maintain(scheduler, world, ["a", "b"], **usual | spoil(world))
    assert (result.status, [b.status for b in result.batches]) == ("failed", ["halted", "ready"])
    assert why in result.reason
    assert scheduler.manager.host("a").state == "maintenance"
    with pytest.raises(InvalidInput, match=r"maintenance of a, b, begun at .* is unfinished"):
        maintain(scheduler, world, ["c"], **usual)
    world.error, earlier = None, list(patcher.hosts)
    assert maintain(scheduler, world, ["a", "b"], abort=abort, **usual).status == "complete"
    assert patcher.hosts == (earlier if abort else ["a", "b"])
    assert (world.guests, scheduler.manager.host("a").state) == (before, "online")
    assert not (tmp_path / "j").exists()


def test_the_end_removes_the_drafts_of_its_own_journal_that_a_kill_left(tmp_path):
    for name in (".j[1].0123abcd.tmp", ".j1.0123abcd.tmp"):
        (tmp_path / name).touch()
    assert patch(World(x=("a",)), journal=tmp_path / "j[1]")[0].status == "complete"
    assert [file.name for file in tmp_path.iterdir()] == [".j1.0123abcd.tmp"]


BAD = {
    "unknown host": ({"hosts": ["aa"]}, "unknown host"),
    "no host": ({"hosts": []}, "at least one"),
    "no command": ({"run": None}, "run: name the command"),
    "blank command": ({"run": " "}, "run: expected a command"),
    "no such program": ({"health": "no-such-program {host}"}, "health: 'no-such-program'"),
    "unknown placeholder": ({"run": "echo {node}"}, "unknown placeholder {node}"),
    "a name that a shell would read": (
        {"hosts": ["a", "b;id"], "run": "echo {host}"},
        "not a plain name",
    ),
    "a word for a shell": ({"health": "true && false"}, "health: no shell reads"),
    "close alone": ({"close": "true"}, "go together"),
    "batch": ({"batch": 0}, "batch"),
    "survive": ({"survive": -1}, "survive"),
    "by": ({"survive": 1, "by": "rack"}, "no host has the label"),
    "nothing to abort": ({"abort": True}, "no journal"),
    "journal": ({"journal": "missing/j"}, "cannot write"),
    "not a journal": ({"journal": "examples/cluster.yaml"}, "cluster.yaml: not a journal"),
}


@pytest.mark.parametrize(("change", "why"), BAD.values(), ids=BAD)
def test_bad_input_changes_nothing(change, why):
    world = World(["a", "b;id"], x=("a",))
    with pytest.raises(InvalidInput, match=why):
        usual = {"hosts": ["a"], "run": "true", "health": "true", "execute": True}
        maintain(world.scheduler(), world, **usual | change)
    assert world.moves == []


class Blind:
    def __init__(self, world):
        self.move = world.move


def test_a_driver_that_cannot_stop_is_refused_before_anything_moves():
    world = World(x=("a",), gpu=("b", 0, PINNED))
    with pytest.raises(InvalidInput, match="Blind cannot stop"):
        maintain(
            world.scheduler(), Blind(world), ["a", "b"], print, execute=True, stop_stranded=True
        )
    assert world.moves == []


class Crash(BaseException):
    pass


class BlindSwitcher(Blind):
    def stop(self, resource):
        World.stop(self.move.__self__, resource)

    def start(self, resource):
        World.start(self.move.__self__, resource)


GUEST = st.tuples(
    st.sampled_from("abc"), st.sampled_from([4, 8, 14]), st.sampled_from([{}, {}, {}, PINNED])
)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.lists(GUEST, min_size=2, max_size=6), st.lists(st.integers(0, 14), max_size=4), st.booleans()
)
def test_however_often_it_crashes_the_cluster_ends_as_it_began(
    tmp_path_factory, guests, crashes, blind
):
    world = World()
    for n, (host, size, own) in enumerate(guests):
        taken = sum(
            int(g["demand"]["memory"][:-1]) for g in world.guests.values() if g["host"] == host
        )
        if taken + size <= 32:
            world.add(f"g{n}", *gib(host, size, **own))
    # A driver that cannot observe leaves each run with the cluster file of the start.
    start, patcher, journal = (
        copy.deepcopy(world),
        Patcher(world),
        tmp_path_factory.mktemp("m") / "j",
    )
    for steps in [*crashes, 10**9]:
        countdown = iter(range(steps))

        def on_step(line, countdown=countdown):
            if next(countdown, None) is None:
                raise Crash

        scheduler, driver = (
            (start.scheduler(), BlindSwitcher(world)) if blind else (world.scheduler(), world)
        )
        more = {"execute": True, "stop_stranded": True, "journal": journal, "on_step": on_step}
        try:
            result = maintain(scheduler, driver, list("abc"), patcher, **more)
        except Crash:
            continue
        break
    assert result.status == "complete", result.reason
    assert (world.guests, patcher.hosts) == (start.guests, list("abc"))
