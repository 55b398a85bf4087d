"""On the real Keystone, Nova and Placement. Every outcome is read from their own APIs."""

import subprocess
import sys
import threading
import uuid

import pytest

from placement_sched import HostAffinity, HostManager, Scheduler, load_cluster
from placement_sched.control import Controller
from placement_sched.drivers import MoveFailed, TargetRefused, load_driver
from placement_sched.testing import check_driver
from tests.platforms.manual import commands_of
from tests.platforms.openstack.cloud import HOST, TASK, eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("openstack"), pytest.mark.timeout(900)]

URL = "openstack://test"
EXECUTE = ("--execute", "--run", "true", "--health", "true")


@pytest.fixture
def driver(cloud):
    return load_driver("openstack", cluster=URL)


def seen(driver, key):
    return next(each for each in driver.observe().resources if each.id == key)


def drain_plan(cli, tmp_path, host="cmp1", code=0):
    planned = cli("evacuate", URL, host, "--format", "json")
    assert planned.code == code, planned
    (path := tmp_path / "plan.json").write_text(planned.out)
    return path, planned.json


def disabled(cloud):
    services = cloud.services().items()
    return {host: each["disabled_reason"] for host, each in services if each["status"] != "enabled"}


def test_a_drain_keeps_groups_zones_and_traits_and_a_maintain_ends_as_it_began(
    cloud, cli, tmp_path
):
    cloud.aggregate("east", ["cmp1", "cmp2", "cmp3"], availability_zone="east")
    cloud.aggregate("west", ["cmp4", "cmp5", "cmp6"], availability_zone="west")
    for host in ("cmp1", "cmp5"):
        cloud.set_trait(host, "CUSTOM_FAST")
    cloud.flavor("fast", disk=10, specs={"trait:CUSTOM_FAST": "required"})
    cloud.flavor("large", ram=40960)
    web = cloud.group("web", "anti-affinity")
    for number in range(5):  # so that this group is on a second page
        cloud.group(f"spare{number}", "soft-affinity")
    cloud.boot("web1", "small", "cmp1", zone="east", group=web)
    cloud.boot("web2", "small", "cmp2", zone="east", group=web)
    cloud.boot("fast", "fast", "cmp1")
    cloud.boot("asleep", "large", "cmp1", zone="east", stopped=True)
    cloud.boot("in the way", "large", "cmp2", stopped=True)
    cloud.boot("elsewhere", "small", "cmp4")
    cloud.set_service("cmp6", status="disabled", disabled_reason="a bad fan")
    before = cloud.places()

    plan, _ = drain_plan(cli, tmp_path)
    assert (done := cli("apply", URL, plan, "--execute")).code == 0, done
    moved = {name: place for name, place in cloud.places().items() if place != before[name]}
    assert moved == {
        "web1": ("cmp3", "ACTIVE"),
        "fast": ("cmp5", "ACTIVE"),
        "asleep": ("cmp3", "SHUTOFF"),
    }
    assert disabled(cloud) == {"cmp1": "maintenance by placement-sched", "cmp6": "a bad fan"}
    cloud.assert_books_are_exact()

    assert (done := cli("apply", URL, plan, "--execute", "--reverse")).code == 0, done
    assert (done := cli("maintain", URL, "cmp2", "cmp4", "cmp6", *EXECUTE)).code == 0, done
    assert cloud.places() == before
    assert disabled(cloud) == {"cmp6": "a bad fan"}
    assert not cloud.failed_migrations()
    cloud.assert_books_are_exact()


def test_check_driver(cloud, driver):
    cloud.boot("one", "small", "cmp1")
    check_driver(driver, URL)
    cloud.assert_books_are_exact()


def test_a_refusal_a_rollback_and_a_host_that_a_peer_has_just_left(cloud, driver):
    group = cloud.group("apart", "anti-affinity")
    running = cloud.boot("running", "small", "cmp1", group=group)
    stopped = cloud.boot("stopped", "small", "cmp2", group=group, stopped=True)
    for key, source, target in ((running, "cmp1", "cmp2"), (stopped, "cmp2", "cmp1")):
        with pytest.raises(TargetRefused, match=f"Nova refused {target}: No valid host"):
            driver.move(seen(driver, key), source, target, "migrate")
    (cloud.folder / f"fail-{running}").touch()
    with pytest.raises(MoveFailed, match="still on cmp1: Nova rolled the move back") as failure:
        driver.move(seen(driver, running), "cmp1", "cmp3", "migrate")
    assert not isinstance(failure.value, TargetRefused)
    cloud.assert_books_are_exact()
    assert cloud.places() == {"running": ("cmp1", "ACTIVE"), "stopped": ("cmp2", "SHUTOFF")}

    (cloud.folder / f"fail-{running}").unlink()
    first, second = seen(driver, running), seen(driver, stopped)
    driver.move(first, "cmp1", "cmp3", "migrate")
    driver.move(second, "cmp2", "cmp1", "migrate")
    assert cloud.places() == {"running": ("cmp3", "ACTIVE"), "stopped": ("cmp1", "SHUTOFF")}


@pytest.mark.parametrize(
    ("command", "stopped"), [("apply", False), ("apply", True), ("maintain", True)]
)
def test_a_repeat_after_a_kill_in_mid_move(cloud, cli, driver, tmp_path, command, stopped):
    key = cloud.boot("one", "small", "cmp1", stopped=stopped)
    plan, planned = drain_plan(cli, tmp_path)
    words = (
        ("apply", URL, plan, "--execute")
        if command == "apply"
        else ("maintain", URL, "cmp1", *EXECUTE)
    )
    (hold := cloud.folder / "hold").touch()
    with subprocess.Popen([sys.executable, "-m", "placement_sched", *words]) as process:
        try:
            eventually(lambda: cloud.server(key)[TASK])
        finally:
            process.kill()
    target = eventually(lambda: seen(driver, key).target)
    threading.Timer(3, hold.unlink, [True]).start()
    assert (done := cli(*words)).code == 0, done
    home = planned["moves"][0]["target"] if command == "apply" else "cmp1"
    assert cloud.places() == {"one": (home, "SHUTOFF" if stopped else "ACTIVE")}
    assert [each["dest_compute"] for each in cloud.migrations(key)][::-1] in (
        [home],
        [target, home],
    )
    cloud.assert_books_are_exact()


def test_maintain_and_a_controller_plan_again_after_a_refusal(cloud, cli, driver, monkeypatch):
    monkeypatch.setattr("placement_sched.platforms.openstack.api.Nova.server_groups", lambda _: [])
    cloud.aggregate("east", ["cmp1", "cmp2", "cmp3"], availability_zone="east")
    cloud.flavor("large", vcpus=16, ram=40960)
    apart = cloud.group("unseen", "anti-affinity")
    key = cloud.boot("one", "small", "cmp1", zone="east", group=apart)
    cloud.boot("peer", "small", "cmp2", group=apart)
    cloud.boot("ballast", "large", "cmp3")
    assert (done := cli("maintain", URL, "cmp1", *EXECUTE)).code == 0, done
    assert [each["dest_compute"] for each in cloud.migrations(key)] == ["cmp1", "cmp3", None]

    scheduler = Scheduler(HostManager(driver.observe()))
    scheduler.manager.add_rule(HostAffinity("away", [key], ["cmp1"], avoid=True))
    with Controller(scheduler, driver, execute=True) as control:
        assert [action.status for action in control.step().actions] == ["refused", "moved"]
    assert [each["dest_compute"] for each in cloud.migrations(key)][:2] == ["cmp3", None]


def test_what_nova_would_not_move_is_stranded_with_its_reason(cloud, cli, tmp_path):
    together = cloud.boot("db", "small", "cmp1", group=cloud.group("pair", "affinity"))
    cloud.act(suspended := cloud.boot("old", "small", "cmp1"), "suspend", "SUSPENDED")
    _, plan = drain_plan(cli, tmp_path, code=1)
    reasons = {each["resource"]: each["reason"] for each in plan["stranded"]}
    assert "affinity group 'pair'" in reasons[together]
    assert "suspended" in reasons[suspended]


def test_a_host_that_is_forced_down_has_no_room_and_its_server_is_recovered(
    cloud, cli, tmp_path, monkeypatch
):
    cloud.aggregate("east", ["cmp1", "cmp2"], availability_zone="east")
    cloud.flavor("quarter", ram=16000)
    key = cloud.boot("one", "quarter", "cmp1", zone="east")
    assert cli("resilience", URL).code == 1  # its disk would be lost
    monkeypatch.setenv("OS_PLACEMENT_SCHED_OPENSTACK__SHARED_DISK", "all")
    assert cli("resilience", URL).code == 0
    cloud.set_service("cmp1", forced_down=True)
    plan, _ = drain_plan(cli, tmp_path)
    assert (done := cli("apply", URL, plan, "--execute")).code == 0, done
    assert (cloud.server(key)[HOST], cloud.server(key)["status"]) == ("cmp2", "ACTIVE")
    assert cli("resilience", URL).code == 1
    room = cli("headroom", URL, "--flavor", "quarter", "--survive", "0", "--format", "json")
    assert room.json["zones"] == {"east": 3, "nova": 16}


def test_explain_says_why_a_server_in_error_found_no_host(cloud, cli):
    cloud.set_trait("cmp1", "CUSTOM_RARE", on=False)
    cloud.flavor("rare", specs={"trait:CUSTOM_RARE": "required"})
    cloud.boot("unlucky", "rare")
    told = cli("explain", URL, "unlucky")
    assert told.code == 1 and "lacks the trait CUSTOM_RARE" in told.out
    assert "No valid host" in cli("check", URL).out


def test_a_lesser_login_an_old_token_and_a_down_cell_are_errors(cloud, cli, tmp_path):
    user = {"name": f"reader-{uuid.uuid4()}", "password": "r3ader-s3cret"}
    made = cloud.keystone("POST", "/users", {"user": user})["user"]["id"]
    role = cloud.keystone("GET", "/roles?name=member")["roles"][0]["id"]
    cloud.keystone("PUT", f"/projects/{cloud.project}/users/{made}/roles/{role}")
    token = {"auth_url": cloud.login["auth_url"], "token": "l0ng-gone", "project_id": cloud.project}
    cloud.environment(
        tmp_path,
        member={"auth": cloud.login | {"username": user["name"], "password": user["password"]}},
        expired={"auth_type": "v3token", "auth": token},
    )
    (cloud.folder / "cell-down").touch()
    for name, cause in (
        ("member", "lacks the admin role"),
        ("expired", "refused, or have expired"),
        ("test", "a cell does not answer, so Nova cannot show the hosts cmp1"),
    ):
        shown = cli("show", f"openstack://{name}")
        assert (shown.code, shown.out) == (3, "") and cause in shown.err, shown
        assert "s3cret" not in shown.err and "l0ng-gone" not in shown.err


def test_later_reads_see_each_change(cloud, driver):
    keys = [cloud.boot(name, "small", "cmp1") for name in ("kept", "deleted")]
    driver.observe()
    cloud.nova("DELETE", f"/servers/{keys[1]}")
    cloud.act(keys[0], "os-stop", "SHUTOFF")
    cloud.boot("new", "small", "cmp2")
    eventually(lambda: len(cloud.servers()) == 2)
    now = driver.observe()
    assert {each.labels["name"]: each.state for each in now.resources} == {
        "kept": "stopped",
        "new": "running",
    }
    assert now == load_cluster(URL)


def test_placement_alone_vouches_for_nothing_of_novas(cloud, cli, tmp_path):
    cloud.boot("one", "small", "cmp1")
    plan, _ = drain_plan(cli, tmp_path)
    (ini := tmp_path / "move.conf").write_text("[placement_sched_apply]\nmove_command = true\n")
    alone = "placement://test"
    for words in (
        ("evacuate", alone, "cmp1"),
        ("resilience", alone),
        ("headroom", alone, "--cpu", "1", "--memory", "1G"),
        ("apply", f"{alone}?write=true", plan, "--execute", "--config-file", ini),
    ):
        answer = cli(*words)
        assert answer.code != 0 and "openstack://test" in answer.out + answer.err, answer
    cloud.assert_books_are_exact()


def test_the_other_commands(cloud, cli, serve, tmp_path):
    for number in range(3):
        cloud.boot(f"vm{number}", "small", f"cmp{1 + number // 2}")
    assert cli("check", URL).code == 0
    assert cli("rebalance", URL).code == 0
    assert len(cli("consolidate", URL, "--format", "json").json["emptied"]) == 4
    assert cli("report", URL, "--output", page := tmp_path / "cloud.html").code == 0
    assert "vm2" in page.read_text()
    assert sorted(eventually(serve(URL).hosts_of).values()) == ["cmp1", "cmp1", "cmp2"]


def test_the_manual(cloud, cli, tmp_path, monkeypatch):
    cloud.boot("one", "small", "cmp1")
    monkeypatch.chdir(tmp_path)
    commands = commands_of("openstack/cloud.md", mycloud="test", compute1="cmp1", **{"m1.": ""})
    assert [cli(*words).code for words in commands] == [0] * 6
