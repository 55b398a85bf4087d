"""A claim holds its room until its guest runs, and everyone who acts counts it."""

import json
import os
import shutil
import stat
import time
from pathlib import Path

import pytest

from placement_sched import Cluster, HostManager, Scheduler, load_cluster, planning
from placement_sched.acting import claims, record
from placement_sched.acting.record import SharedRecord
from placement_sched.control import maintain
from placement_sched.exceptions import InvalidInput
from tests.service.kit import Live, ask, guest, host, place

BRIEF = 0.05


def rounds_later(service):
    time.sleep(BRIEF)
    service.controller.step(), service.controller.step()


def test_a_guest_that_is_created_stopped_keeps_its_claim_until_it_runs(start):
    service = start(None, live := Live("abc"), claim_time=BRIEF)
    for key in "xyz":
        live.guests.append(guest(key, host=ask(service, key).body["host"], state="stopped"))
        service.controller.step()
    rounds_later(service)
    assert sorted(each["host"] for each in live.guests) == ["a", "b", "c"]
    assert [place(service, key) for key in ("x", "more")] == [200, 409]
    live.guests[0]["state"] = "running"
    service.controller.step()
    assert (service.claims.count(), place(service, "more")) == (2, 409)


def test_a_claim_expires_only_where_the_source_could_have_shown_its_guest(start):
    service = start(None, live := Live("ab"), claim_time=BRIEF)
    assert [ask(service, key).body["host"] for key in "xy"] == ["a", "b"]
    live.document["gaps"] = [{"text": "b's guests are hidden", "hosts": ["b"]}]
    rounds_later(service)
    assert ("x" in service.manager, "y" in service.manager) == (False, True)


def test_claims_hold_on_a_file_until_it_is_rewritten_without_them(start, tmp_path):
    (file := tmp_path / "c.json").write_text(json.dumps({"hosts": [host("a"), host("b")]}))
    os.utime(file, (1e9, 1e9))
    service = start(claim_time=BRIEF, max_age=1)
    assert [place(service, key) for key in "xy"] == [201, 201]
    assert service.claims.confirm("y").host == "b"
    rounds_later(service)
    assert (place(service, "z"), service.claims.count()) == (409, 1)
    assert b"last_read_timestamp_seconds 1e+09" in service.metrics.text()
    file.write_text(
        json.dumps({"hosts": [host("a"), host("b")], "resources": [guest("y", host="b")]})
    )
    rounds_later(service)
    assert ask(service, "z").body["host"] == "a"


def test_claims_hold_on_a_store_that_nothing_observes(start, tmp_path):
    with HostManager.open(store := f"sqlite:///{tmp_path}/cluster.db") as manager:
        manager.sync(Cluster.from_dict({"hosts": [host("a")]}))
        manager.report_host("a", timestamp=1e9)
    service = start(source=store, claim_time=BRIEF)
    assert place(service, "x") == 201
    rounds_later(service)
    assert place(service, "y") == 409
    assert b"last_read_timestamp_seconds 1e+09" in service.metrics.text()
    assert service.claims.confirm("x").labels == {}
    assert (service.claims.give_back("x"), place(service, "x")) == (False, 200)


def test_guests_that_one_read_lacks_keep_their_room(start):
    service = start(None, live := Live("ab", guest("v", host="a"), guest("w", host="b")))
    live.guests.clear()
    answers = [(service.controller.step(), place(service, "x"))[1] for _ in "12"]
    assert answers == [409, 201]


@pytest.mark.parametrize("restart", [None, "the service", "the machine"])
def test_a_step_of_the_wall_clock_ends_no_claim(start, monkeypatch, restart):
    service = start(None, live := Live())
    assert place(service, "x") == 201
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    if restart == "the machine":
        monkeypatch.setattr(claims, "_boot", lambda: "another")
    service = start(None, live) if restart else service
    service.manager.session.state.clock.seconds = time.time
    rounds_later(service)
    assert place(service, "y") == 409


def test_a_host_in_the_controllers_exclude_takes_no_claim(start):
    service = start({"hosts": [host("a"), host("b")]}, exclude="a")
    assert (ask(service, "x").body["host"], place(service, "y")) == ("b", 409)


def test_hidden_guests_give_503_only_where_they_matter(start):
    service = start(None, live := Live("ab"))
    live.document["gaps"] = [{"text": "the token may not audit a", "hosts": ["a"]}]
    service.controller.step()
    assert ask(service, "x").body["host"] == "b"
    assert ask(service, "y") == (503, {"error": "the token may not audit a"})
    assert place(service, "too large for any host", 11) == 409


def test_a_placement_makes_no_loss_fatal_if_it_can_help_it(start):
    """Only a has room for `big`, should its own host die."""
    sizes = {"a": 10, "b": 9, "c": 3}
    hosts = [{"name": name, "capacity": {"memory": f"{n}GiB"}} for name, n in sizes.items()]
    service = start({"hosts": hosts, "resources": [guest("big", 9, host="b")]})
    assert ask(service, "careless", 2, survive=0).body["host"] == "a"
    service.claims.give_back("careless")
    assert ask(service, "careful", 2).body["host"] == "c"
    assert "would not survive" in ask(service, "refused", 4, survive=1).body["error"]
    harmful = ask(service, "harmful", 4)
    assert ["b"] in [loss["lost"] for loss in harmful.body["becomes_fatal"]]
    assert ask(service, "harmful", 4) == harmful


def test_victims_are_named_and_not_evicted(start):
    service = start({"hosts": [host("a")], "resources": [guest("spot", host="a")]})
    refusal = ask(service, "urgent", priority=5)
    assert (refusal.status, refusal.body["explanation"]["evicted"]) == (409, ["spot"])
    assert service.manager.resource("spot").host == "a"


class Moving(Live):
    meanwhile = staticmethod(lambda: None)

    def move(self, resource, source, target, mode):
        self.meanwhile()
        next(each for each in self.guests if each["id"] == resource.id)["host"] = target

    def scheduler(self):
        return Scheduler(HostManager(self.observe()))


def advising(start, live, **options):
    """A service that knows the cluster by another address."""
    reader = Live()
    reader.document = live.document
    return start(driver=reader, source="https://elsewhere.invalid", **options)


@pytest.mark.parametrize("own_store", [False, True], ids=["default", "its own state_store"])
def test_apply_does_not_move_into_a_claims_room(start, tmp_path, own_store):
    live = Moving("ab", guest("v", host="a"))
    plan = planning.evacuate(live.scheduler(), ["a"])
    options = {"state_store": f"sqlite:///{tmp_path}/own.db"} if own_store else {}
    assert ask(advising(start, live, **options), "x").body["host"] == "b"
    result = planning.apply(plan, live.scheduler(), live)
    assert (result.status, live.guests[0]["host"]) == ("blocked", "a")


def test_the_service_does_not_give_out_the_room_of_a_move(start):
    live, answers = Moving("ab", guest("v", host="a")), []
    service = advising(start, live)
    live.meanwhile = lambda: answers.append(place(service, "x"))
    planning.apply(planning.evacuate(live.scheduler(), ["a"]), live.scheduler(), live)
    assert (answers, service.manager.resource("v").host) == ([409], "b")


def reboot(live, plan):
    for state in ("unknown", "online"):
        live.document["hosts"][0]["state"] = state
        yield


def reverse(live, plan):
    yield planning.apply(plan, live.scheduler(), live, reverse=True)


def refill_by_hand(live, plan):
    yield live.guests[0].update(host="a")


@pytest.mark.parametrize("ending", [reboot, reverse, refill_by_hand])
def test_a_host_that_apply_has_emptied_takes_no_claim_until_its_work_is_over(start, ending):
    live = Moving("ab", guest("v", 4, host="a"), guest("w", 5, host="b"))
    service, plan = advising(start, live), planning.evacuate(live.scheduler(), ["a"])
    assert planning.apply(plan, live.scheduler(), live).status == "complete"
    rounds_later(service)
    assert place(service, "x", 6) == 409
    for _ in ending(live, plan):
        service.controller.step()
    assert ask(service, "x", 6).body["host"] == "a"


def test_a_claim_that_ends_while_a_command_reads_still_counts_for_it(start):
    live = Moving("ab", guest("v", host="a"))
    service, scheduler = advising(start, live, exclude="a"), live.scheduler()
    plan = planning.evacuate(scheduler, ["a"])
    assert ask(service, "x").body["host"] == "b"

    def slow_read():
        seen, live.guests[1:] = Live.observe(live), [guest("x", host="b")]
        service.controller.step()
        return seen

    live.observe = slow_read
    assert planning.apply(plan, scheduler, live, dry_run=True).status == "blocked"


def test_a_confirmed_guest_keeps_its_room_while_the_source_is_late(start):
    service = start(None, live := Live())
    assert place(service, "x") == 201
    live.guests.append(guest("x", host="a", state="stopped"))
    assert service.claims.confirm("x").host == "a"
    rounds_later(service)
    assert place(service, "y") == 409


def test_commands_count_a_confirmed_guest_that_the_file_lacks(start, cli, tmp_path):
    (file := tmp_path / "c.json").write_text(json.dumps({"hosts": [host("a")]}))
    os.utime(file, (1e9, 1e9))
    service = start()
    assert (place(service, "x"), service.claims.confirm("x").host) == (201, "a")
    assert cli("place", str(file), "--memory", "8G").code == 1
    os.utime(file, (time.time() + 1,) * 2)
    assert cli("place", str(file), "--memory", "8G").code == 0


def test_nobody_acts_beside_a_service_whose_claims_are_another_users(start, monkeypatch, tmp_path):
    live = Moving("ab", guest("v", host="a"))
    service, plan = advising(start, live), planning.evacuate(live.scheduler(), ["a"])
    monkeypatch.setattr(os, "geteuid", lambda own=os.geteuid(): own + 1)  # noqa: B008
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "of the other user"))
    with pytest.raises(InvalidInput, match="another user runs this cluster's service"):
        advising(start, live)
    assert "give both the same state_store" in planning.apply(plan, live.scheduler(), live).reason
    service.close()
    assert planning.apply(plan, live.scheduler(), live).status == "complete"


def test_a_snapshot_for_saving_has_the_stopped_guest_and_not_its_claim(start):
    service = start(None, live := Live())
    assert place(service, "x") == 201
    live.guests.append(guest("x", host="a", state="stopped"))
    manager = HostManager(live.observe())
    with SharedRecord(manager, driver=live) as shared:
        shared.take()
        assert claims.is_claim(manager.resource("x"))
        assert shared.without_claims(manager.snapshot()) == live.observe()


def test_a_command_that_cannot_reach_the_claims_says_so(start, tmp_path):
    file = record.file_for(tmp_path / "c.json", None, None)
    record.leave_address(file, "postgresql://me:hunter2@db.invalid/claims")
    shared = SharedRecord(HostManager(), tmp_path / "c.json")
    with pytest.raises(InvalidInput, match=r"db\.invalid/claims; set state_store"):
        shared.take()
    assert "hunter2" not in file.with_suffix(".address").read_text()


def test_the_state_is_its_owners_alone(start, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(folder := tmp_path / "state"))
    assert place(start({"hosts": [host("a")]}), "x") == 201
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.glob("*.db*"))]
    assert modes == [0o700, 0o600, 0o600, 0o600]


def test_the_state_of_the_last_release_opens_whole(start, tmp_path):
    """It went by the API's address, here pve1, and now goes by the cluster's own name."""
    released = Path(__file__).with_name("released")
    shutil.copy(released / "state.db", tmp_path / "d48f3e8ffa529ca7.db")
    live = Live()
    live.document = load_cluster(released / "cluster.json").to_dict()
    for _ in "12":
        service = start(driver=live, source="proxmox://pve1", claim_time=BRIEF * 1000)
        rounds_later(service)
        [action] = service.controller.history
        assert (action.status, action.resource, service.controller.paused) == ("advised", "p", True)
        assert ask(service, "vm:200", 6).body["host"] == service.manager.resource("vm:200").host
        assert service.claims.count() == 2
        service.close()


def test_a_host_takes_no_claim_while_it_is_patched_and_is_read_again_afterwards(start):
    live, answers = Moving("ab", guest("v", 4, host="b")), []

    def patch(name):
        answers.append(place(services.setdefault("late", advising(start, live)), "x"))
        live.document["hosts"][0]["capacity"] = {"memory": "7GiB"}

    services = {}
    result = maintain(live.scheduler(), live, ["a"], patch, health=lambda _: True, execute=True)
    assert (result.status, answers) == ("complete", [409])
    assert [place(services["late"], "x", gib) for gib in (8, 7)] == [409, 201]


def test_a_claim_is_not_up_for_a_disruption_budget(start):
    web = {"labels": {"app": "web"}, "live_migration": False}
    live = Moving("ab", guest("v", 1, host="a", **web))
    live.document["rules"] = [{"name": "up", "type": "disruption-budget", "match": {"app": "web"}}]
    plan = planning.evacuate(live.scheduler(), ["a"])
    assert ask(advising(start, live, exclude="a"), "x", 1, **web).status == 201
    assert "x is down already" in planning.apply(plan, live.scheduler(), live).reason


@pytest.mark.parametrize("kind", ["affinity", "spread"])
@pytest.mark.parametrize(("target", "status"), [("b", 201), ("c", 503)])
def test_no_promise_rests_on_a_move_that_may_still_fail(start, kind, target, status):
    job, zones = {"labels": {"job": "7"}}, {"a": "east", "b": "east", "c": "west"}
    service = start(
        {
            "hosts": [host(name, labels={"zone": zone}) for name, zone in zones.items()],
            "resources": [guest("v", 1, host="a", target=target, **job)],
            "rules": [{"name": "j", "type": kind, "match": {"job": "7"}, "across": "zone"}],
        }
    )
    assert (ask(service, "x", 1, **job).status, place(service, "outsider", 1)) == (status, 201)
