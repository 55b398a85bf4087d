"""The driver, through `apply`, against the stand-in."""

import importlib

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, load_config
from placement_sched.drivers import MoveFailed, MoveTimeout, load_driver
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource
from placement_sched.planning import Move, Plan, apply, evacuate, save_plan
from placement_sched.platforms.proxmox import migration
from tests.platforms.proxmox.rows import storage_row
from tests.services.proxmox import EXAMPLE, PASSWORD, USER

either_way = pytest.mark.parametrize("ha", [False, True], ids=["plain", "HA"])
# vm:101 fits on a only once vm:100 has left.
CHAIN = [Move("vm:100", "a", "b", 1), Move("vm:101", "c", "a", 2)]


class Run:
    """A scheduler that read the stand-in when it was made, and the driver for it."""

    def __init__(self, url, conf=None):
        conf = conf or load_config()
        self.manager = HostManager(load_cluster(url, conf), conf)
        self.driver = load_driver("proxmox", conf, cluster=url)

    def apply(self, moves, *, timeout=60, **options):
        self.driver.move_timeout = timeout
        plan = Plan("complete", moves)
        self.result = apply(plan, Scheduler(self.manager), self.driver, **options)
        return [outcome.status for outcome in self.result.moves]

    def ends(self, sid):
        resource = self.manager.resource(sid)
        return resource.host, resource.target


@pytest.fixture
def chain(proxmox, pve):
    def build(ha, fate=None):
        pve.add_guest("vm:100", "a", memory=40, ha=ha)
        pve.add_guest("vm:101", "c", memory=40, ha=ha)
        pve.fates["vm:100"] = fate
        return Run(proxmox.url)

    return build


@either_way
@pytest.mark.parametrize("version", [8, 9])
def test_each_kind_of_guest_gets_only_its_parameters(proxmox, pve, version, ha):
    pve.version = version
    pve.add_guest("vm:100", "a", ha=ha)
    pve.add_guest("vm:101", "a", ha=ha, status="stopped")
    pve.add_guest("ct:102", "a", ha=ha)
    pve.add_guest("ct:103", "a", ha=ha, status="stopped")
    moves = [
        Move(sid, "a", "b", mode="relocate" if sid == "ct:102" else "migrate") for sid in pve.guests
    ]
    run = Run(proxmox.url)
    assert run.apply(moves) == ["moved"] * 4
    newer = {"with-conntrack-state": "1"} if version == 9 else {}
    assert dict(proxmox.posts) == {
        "/nodes/a/qemu/100/migrate": {"target": "b", "online": "1"} | newer,
        "/nodes/a/qemu/101/migrate": {"target": "b"},
        "/nodes/a/lxc/102/migrate": {"target": "b", "restart": "1"},
        "/nodes/a/lxc/103/migrate": {"target": "b"},
    }
    assert {(pve.where(sid), run.ends(sid)) for sid in pve.guests} == {("b", ("b", None))}


@either_way
def test_a_dependent_move_waits_for_a_late_arrival(chain, pve, ha):
    assert chain(ha, "slow").apply(CHAIN) == ["moved", "moved"]
    assert pve.history == [
        (event, move.resource) for move in CHAIN for event in ("began", "arrived")
    ]


@either_way
def test_a_guest_that_never_arrives_holds_both_ends_until_it_does(proxmox, chain, pve, ha):
    run = chain(ha, "stuck")
    assert run.apply(CHAIN, timeout=0.3) == ["unknown", "pending"]
    assert "has not arrived on b after 0.3 s" in run.result.reason
    assert (run.ends("vm:100"), run.ends("vm:101")) == (("a", "b"), ("c", None))
    del pve.fates["vm:100"]
    assert run.apply(CHAIN)[1] == "moved"
    assert (run.ends("vm:100"), run.ends("vm:101")) == (("b", None), ("a", None))
    assert len(pve.history) == 4


def test_a_request_that_ha_drops_is_given_up_early(chain, monkeypatch):
    monkeypatch.setattr(migration, "_SECONDS_TO_BEGIN", 0.2)
    run = chain(True, "dropped")
    assert run.apply(CHAIN, timeout=3600) == ["unknown", "pending"]
    assert run.ends("vm:100") == ("a", "b")


FAILURES = {
    "task fails": (False, "fails", "'pc.ram'; online migrate failure - target ran out of memory ("),
    "task fails and leaves its lock": (False, "leaves-lock", "target ran out of memory"),
    "HA settles back": (True, "fails", "settled on a again: its migration failed: [b] kvm: cannot"),
    "HA fails back": (True, "bounces", "HA moved it back"),
}


@pytest.mark.parametrize(("ha", "fate", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failed_move_frees_its_target_and_stops_the_plan(chain, pve, ha, fate, message):
    run = chain(ha, fate)
    assert run.apply(CHAIN) == ["failed", "pending"]
    assert message in run.result.reason
    assert (pve.where("vm:100"), run.ends("vm:100")) == ("a", ("a", None))


def test_a_refused_request(chain, pve):
    run = chain(False)
    pve.privileges.remove("VM.Migrate")
    assert run.apply(CHAIN) == ["failed", "pending"]
    assert "403 Permission check failed (/, VM.Migrate)" in run.result.reason


@either_way
def test_a_guest_that_arrives_and_does_not_start_stops_the_plan(proxmox, pve, ha):
    pve.add_guest("ct:100", "a", ha=ha)
    pve.fates["ct:100"] = "no-start"
    run = Run(proxmox.url)
    assert run.apply([Move("ct:100", "a", "b", mode="relocate")]) == ["unknown"]
    assert "is on b but does not run" in run.result.reason


STALE = {
    "moved elsewhere": (lambda pve: pve.guests["vm:100"].update(node="c"), "it is now on c"),
    "target filled": (lambda pve: pve.add_guest("vm:200", "b", memory=30), "needs 40 GiB memory"),
    "target down": (lambda pve: pve.nodes["b"].update(status="offline"), "unknown"),
    "target closed": (lambda pve: pve.nodes["b"].update(hastate="maintenance"), "maintenance"),
    "locked": (lambda pve: pve.guests["vm:100"].update(lock="backup"), "locked (backup)"),
    "removed": (lambda pve: pve.guests.pop("vm:100"), "no longer sees it"),
    "new rule": (
        lambda pve: pve.add_rule("r", "node-affinity", resources="vm:100", nodes="a", strict=1),
        "'r'",
    ),
}


@pytest.mark.parametrize(("change", "message"), STALE.values(), ids=STALE)
def test_a_stale_plan_moves_nothing(proxmox, chain, pve, monkeypatch, change, message):
    monkeypatch.setenv("OS_PLACEMENT_SCHED_APPLY__MOVE_TIMEOUT", "0.01")  # the wait for a lock
    run = chain(False)
    change(pve)
    assert run.apply(CHAIN) == ["blocked", "pending"]
    assert message in run.result.reason
    assert proxmox.posts == []


MEANWHILE = {
    "target closed": (lambda pve: pve.set_maintenance("c"), "maintenance"),
    "target cut off": (lambda pve: pve.nodes["c"].update(hastate="fence"), "unknown"),
    "guest started": (lambda pve: pve.guests["vm:101"].update(status="running"), "needs 40 GiB"),
}


@pytest.mark.parametrize(("change", "message"), MEANWHILE.values(), ids=MEANWHILE)
def test_a_move_that_went_stale_while_it_waited_its_turn(proxmox, pve, change, message):
    pve.add_guest("vm:100", "a")
    pve.add_guest("vm:101", "a", memory=40, status="stopped")
    pve.add_guest("vm:102", "c", memory=40)
    run = Run(proxmox.url)
    move = run.driver.move

    def move_and_change(*arguments):
        move(*arguments)
        change(pve)

    run.driver.move = move_and_change
    moves = [Move("vm:100", "a", "b"), Move("vm:101", "a", "c")]
    assert run.apply(moves, max_parallel=1) in (["moved", "failed"], ["moved", "blocked"])
    assert message in run.result.reason
    assert pve.where("vm:101") == "a"


def test_a_guest_that_ha_has_frozen_is_awaited(proxmox, pve, monkeypatch):
    monkeypatch.setattr(importlib.import_module(apply.__module__), "_LOCK_POLL", 0.01)
    pve.add_guest("vm:100", "a", ha=True)
    run = Run(proxmox.url)
    pve.restart_lrm("vm:100", looks=3)
    assert run.apply([Move("vm:100", "a", "b")]) == ["moved"]


@either_way
def test_after_a_crash_a_move_under_way_is_awaited(proxmox, chain, pve, ha):
    earlier = chain(ha, "stuck")
    while not pve.history:
        with pytest.raises(MoveTimeout):
            earlier.driver.move_timeout = 0.1
            earlier.driver.move(Resource("vm:100"), "a", "b", "migrate")
    proxmox.requests.clear()
    del pve.fates["vm:100"]
    assert Run(proxmox.url).apply(CHAIN)[1] == "moved"
    assert [path for path, _ in proxmox.posts] == ["/nodes/c/qemu/101/migrate"]
    assert Run(proxmox.url).apply(CHAIN) == ["skipped", "skipped"]


@pytest.mark.parametrize(
    ("script", "message"),
    [("local:snippets/x", "local hookscript"), ("san:snippets/x", "b lacks storage:san")],
)
def test_ha_is_not_asked_to_take_a_partner_where_it_cannot_run(proxmox, pve, script, message):
    pve.storages.append(storage_row("san", "a"))
    for sid in ("vm:100", "vm:101", "ct:102"):
        pve.add_guest(sid, "a", ha=True)
    pve.add_rule("all", "resource-affinity", affinity="positive", resources=",".join(pve.guests))
    run = Run(proxmox.url)
    run.driver.observe()
    pve.configs["ct:102"]["hookscript"] = script
    moves = [Move("vm:100", "a", "b"), Move("vm:101", "a", "b")]
    run.apply([*moves, Move("ct:102", "a", "b", mode="relocate")], max_parallel=1)
    assert proxmox.posts == []
    assert "HA would take ct:102 along" in run.result.reason
    assert message in run.result.reason


@pytest.mark.parametrize("max_parallel", [1, 8])
def test_ha_takes_partners_along(proxmox, pve, max_parallel):
    for sid in ("vm:100", "vm:101"):
        pve.add_guest(sid, "a", ha=True)
    pve.add_rule("pair", "resource-affinity", affinity="positive", resources="vm:100,vm:101")
    moves = [Move(sid, "a", "b") for sid in pve.guests]
    assert Run(proxmox.url).apply(moves, max_parallel=max_parallel) == ["moved", "moved"]
    assert sorted(pve.history) == [(e, sid) for e in ("arrived", "began") for sid in pve.guests]


@either_way
def test_a_lost_reply_is_not_asked_for_twice(proxmox, chain, ha):
    run = chain(ha)
    proxmox.fail("POST .*100/migrate", "lose-reply")
    assert run.apply(CHAIN) == ["moved", "moved"]
    assert len(proxmox.posts) == 2


def test_the_api_may_go_away_for_a_while(proxmox, chain):
    run = chain(False)
    proxmox.fail("tasks/.*/status", (596, "Connection timed out", b""), times=3)
    assert run.apply(CHAIN) == ["moved", "moved"]


def test_an_api_that_stays_away_leaves_the_outcome_open(proxmox, chain):
    run = chain(False)
    proxmox.fail("tasks/.*/status", "hang-up")
    assert run.apply(CHAIN, timeout=0.2) == ["unknown", "pending"]
    assert run.ends("vm:100") == ("a", "b")


def test_relocating_a_running_vm_needs_ha(proxmox, pve):
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_guest("vm:101", "a")
    run = Run(proxmox.url)
    moves = [Move(sid, "a", "b", wave, "relocate") for wave, sid in enumerate(pve.guests, 1)]
    assert run.apply(moves) == ["moved", "failed"]
    assert proxmox.posts == [("/cluster/ha/resources/vm:100/relocate", {"node": "b"})]


def test_recovery_is_left_to_the_ha_manager(proxmox, pve):
    pve.add_guest("vm:100", "a", ha=True)
    pve.nodes["a"]["status"] = "offline"
    with pytest.raises(MoveFailed, match="only Proxmox's HA manager"):
        Run(proxmox.url).driver.move(Resource("vm:100"), "a", "b", "recover")
    assert proxmox.posts == []


def test_local_disks_are_copied_on_request_and_a_password_will_do(proxmox, pve, configured):
    pve.add_guest("vm:100", "a", config={"scsi0": "local:100/disk.raw"})
    conf = configured("placement_sched_proxmox", copy_local_disks=True, password=PASSWORD)
    assert Run(proxmox.url.replace("//", f"//{USER}@"), conf).apply(CHAIN[:1]) == ["moved"]
    assert proxmox.posts[-1][1]["with-local-disks"] == "1"


def test_a_saved_cluster_needs_the_url_option(proxmox, pve, configured):
    with pytest.raises(InvalidInput, match="set url in"):
        load_driver("proxmox", cluster="cluster.yaml")
    conf = configured("placement_sched_proxmox", url=proxmox.url)
    assert len(load_driver("proxmox", conf, cluster="cluster.yaml").observe().hosts) == 3


def test_gaps_in_the_api_are_told_to_one_who_read_a_file(proxmox, pve, configured, caplog):
    pve.privileges.remove("Sys.Audit")
    conf = configured("placement_sched_proxmox", url=proxmox.url)
    load_driver("proxmox", conf, cluster=proxmox.url).observe()
    load_driver("proxmox", conf, cluster="cluster.yaml").observe()
    assert "Sys.Audit on /" in caplog.text


def test_the_command_moves_only_with_execute(proxmox, chain, pve, cli, tmp_path):
    chain(True)
    save_plan(Plan("complete", CHAIN), plan := tmp_path / "plan.json")
    assert (cli("apply", proxmox.url, plan).code, proxmox.posts) == (0, [])
    assert cli("apply", proxmox.url, plan, "--execute").code == 0
    assert (pve.where("vm:100"), pve.where("vm:101")) == ("b", "a")
    assert cli("apply", proxmox.url, plan, "--execute", "--reverse").code == 0
    assert (pve.where("vm:100"), pve.where("vm:101")) == ("a", "c")


@pytest.mark.slow
def test_a_planned_drain_of_the_example_cluster(proxmox):
    pve = proxmox.model
    pve.load(EXAMPLE)
    run = Run(proxmox.url)
    plan = evacuate(Scheduler(run.manager), ["pve6"])
    assert apply(plan, Scheduler(run.manager), run.driver).status == "complete"
    assert "pve6" not in map(pve.where, pve.guests)
    assert all(run.ends(sid) == (pve.where(sid), None) for sid in pve.guests)


@either_way
@pytest.mark.parametrize(
    ("fate", "outcomes"), [("slow", ["moved", "moved"]), ("fails", ["failed", "pending"])]
)
def test_the_list_the_request_and_its_task_are_enough(proxmox, chain, ha, fate, outcomes):
    withheld = "/config|status/current|/tasks$|/log|/options"
    proxmox.fail(withheld, (501, "not implemented", b""))
    assert chain(ha, fate).apply(CHAIN, timeout=20) == outcomes


def test_without_the_task_list_a_lock_means_a_move_under_way(proxmox, chain, pve):
    run = chain(False, "slow")
    proxmox.fail("/tasks$", (501, "not implemented", b""))
    pve.start_migration("vm:100", "b")
    run.driver.move(Resource("vm:100"), "a", "b", "migrate")
    assert (pve.where("vm:100"), proxmox.posts) == ("b", [])


@pytest.mark.parametrize(("lacking", "sent"), [("", True), ("a", False), ("b", False), ("c", True)])
def test_connections_are_handed_over_if_both_nodes_can(proxmox, chain, pve, lacking, sent):
    pve.without_conntrack = set(lacking)
    assert chain(False).apply(CHAIN[:1]) == ["moved"]
    assert ("with-conntrack-state" in proxmox.posts[0][1]) is sent


def test_guests_move_directly_while_ha_ignores_them(chain, pve):
    pve.disarm = "ignore"
    run = chain(True)
    assert run.apply([*CHAIN, Move("vm:100", "b", "c", 3)], timeout=20) == ["moved"] * 3
    assert (pve.where("vm:100"), pve.services["vm:100"]["node"]) == ("c", "a")


def test_nothing_is_applied_without_quorum(proxmox, chain, pve):
    run = chain(False)
    pve.quorate = False
    assert run.apply(CHAIN) == ["pending", "pending"]
    assert (run.result.status, "no quorum" in run.result.reason) == ("blocked", True)
    with pytest.raises(MoveFailed, match="no quorum"):
        run.driver.move(Resource("vm:100"), "a", "b", "migrate")
    assert proxmox.posts == []


def test_a_refusal_in_the_log_shows_its_cause(proxmox, pve, configured):
    pve.add_guest("vm:100", "a", config={"scsi0": "local:100/disk.raw"})
    run = Run(proxmox.url, configured("placement_sched_proxmox", read_pins=False))
    assert run.apply(CHAIN[:1]) == ["failed"]
    assert "can't migrate local disk 'local:100/disk.raw': the with-local" in run.result.reason


@pytest.mark.parametrize("mode", ["migrate", "relocate"])
def test_a_refusal_by_ha_shows_its_cause(proxmox, pve, mode):
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_guest("vm:101", "b", ha=True)
    pve.add_rule("apart", "resource-affinity", affinity="negative", resources="vm:100,vm:101")
    with pytest.raises(MoveFailed, match=r"vm:101': resource-affinity|resource-affinity of vm:101"):
        Run(proxmox.url).driver.move(Resource("vm:100"), "a", "b", mode)


def test_the_rest_of_a_wave_does_not_wait_for_a_backup(proxmox, pve):
    moves = [Move(f"vm:{vmid}", "a", "b") for vmid in range(100, 103)]
    for move in moves:
        pve.add_guest(move.resource, "a")
    run = Run(proxmox.url)
    pve.lock("vm:100")

    def end_the_backup(_):
        if len(pve.history) == 4 and pve.guests["vm:100"].get("lock") == "backup":
            pve.unlock("vm:100")

    assert run.apply(moves, on_move=end_the_backup) == ["moved"] * 3
    assert pve.history[-1] == ("arrived", "vm:100")
