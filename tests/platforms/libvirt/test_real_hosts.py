"""On real libvirt daemons, with real QEMU guests. Every outcome is read from libvirt itself."""

import subprocess
import sys
import threading

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, load_config
from placement_sched.control import Controller, maintain
from placement_sched.drivers import MoveFailed, MoveTimeout, TargetRefused, load_driver
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.testing import check_driver
from tests.platforms.manual import commands_of
from tests.services.service import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("libvirt")]

URL = "libvirt://lab"


@pytest.fixture
def ini(lab, tmp_path):
    def write(more="", **options):
        (path := tmp_path / "lab.conf").write_text(lab.ini(**options) + more)
        return path

    return write


@pytest.fixture
def run(cli, ini):
    return lambda command, *args: cli(command, URL, *args, "--config-file", ini())


@pytest.fixture
def driver(ini):
    return load_driver("libvirt", load_config(ini()), cluster=URL)


def guests(driver):
    return {guest.id: guest for guest in driver.observe().resources}


def drain_plan(run, tmp_path):
    planned = run("evacuate", "kvm1", "--format", "json")
    assert planned.code == 0, planned
    (path := tmp_path / "plan.json").write_text(planned.out)
    return path, {move["resource"]: move["target"] for move in planned.json["moves"]}


def is_migrating(lab, name):
    return lab.domain(name, "kvm1").jobStats().get("data_processed", 0) > 0


def test_it_reads_sizes_use_and_what_cannot_move(lab, driver):
    disk = "<disk type='file'><source file='/srv/db.img'/><target dev='vda'/></disk>"
    lab.add("web")
    lab.add("db", "kvm2", running=False, devices=disk)
    snapped = lab.add("snapped", running=False)
    facts = f"<name>s</name><state>shutoff</state><creationTime>1</creationTime>{snapped.XMLDesc()}"
    snapped.snapshotCreateXML(f"<domainsnapshot>{facts}</domainsnapshot>", 1)  # only its record
    cluster, seen = driver.observe(), guests(driver)
    assert [(host.name, host.state) for host in cluster.hosts] == [(h, "online") for h in lab.hosts]
    assert all(0 < h.usage["memory"] < h.capacity["memory"] for h in cluster.hosts)
    assert all(0 <= h.usage["cpu"] <= h.capacity["cpu"] for h in cluster.hosts)
    web = seen["web"]
    assert (web.host, web.mobility, web.demand) == ("kvm1", "free", {"cpu": 1, "memory": 2**25})
    assert web.usage["memory"] > 0 and 0 <= web.usage["cpu"] <= 1
    assert set(web.requires) <= set(cluster.hosts[2].traits)
    assert (seen["db"].state, seen["db"].local_data) == ("stopped", True)
    assert "/srv/db.img" in seen["db"].pin_reason
    assert "snapshots" in seen["snapped"].pin_reason


def test_a_cpu_that_no_host_can_give_is_a_trait_that_none_has(lab, driver):
    cpu = "<cpu><model>qemu64</model><feature policy='require' name='{}'/></cpu>"
    lab.add("plain", running=False, more=cpu.format("sse2"))
    lab.add("fancy", running=False, more=cpu.format("avx512f"))
    traits = set(driver.observe().hosts[1].traits)
    lacking = {name: set(guest.requires) - traits for name, guest in guests(driver).items()}
    assert not lacking["plain"]
    assert [trait.startswith("cpu:qemu64") for trait in lacking["fancy"]] == [True]


def test_evacuate_and_apply(lab, run, tmp_path):
    lab.add("web").setAutostart(1)
    lab.add("db")
    lab.add("idle", running=False).setAutostart(1)
    plan, targets = drain_plan(run, tmp_path)
    assert (done := run("apply", plan, "--execute")).code == 0, done
    states = {"web": "running", "db": "running", "idle": "stopped"}
    assert lab.whereabouts() == {name: f"{targets[name]} {states[name]}" for name in states}
    moved = {name: lab.domain(name, host) for name, host in targets.items()}
    assert {name for name, domain in moved.items() if domain.autostart()} == {"web", "idle"}
    assert not any("autostart" in domain.XMLDesc(2) for domain in moved.values())
    assert moved["db"].state() == [1, 2]  # running, because it was migrated


def test_maintain_ends_as_it_began(lab, run, tmp_path):
    lab.add("web")
    lab.add("db", "kvm2")
    lab.add("tied", more="<cputune><vcpupin vcpu='0' cpuset='0'/></cputune>")
    before = lab.whereabouts()
    (script := tmp_path / "is_empty.py").write_text(
        "import libvirt, sys\n"
        f"uris = { {name: host.uri for name, host in lab.hosts.items()} }\n"
        "sys.exit(libvirt.open(uris[sys.argv[1]]).numOfDomains())\n"
    )
    commands = ("--run", f"{sys.executable} {script} {{host}}", "--health", "true")
    done = run("maintain", "kvm1", "kvm2", "--stop-stranded", "--execute", *commands)
    assert done.code == 0, done
    assert lab.whereabouts() == before
    assert lab.domain("web", "kvm1").state() == [1, 2]
    assert lab.domain("tied", "kvm1").state() == [1, 3]  # restored: it cannot hear a shutdown


def test_maintain_waits_for_a_daemon_that_its_command_took_down(lab, driver, ini):
    lab.add("web")
    comes_back = threading.Timer(1.5, lab.hosts["kvm1"].start)

    def reboot(host):
        lab.hosts[host].stop()
        comes_back.start()

    scheduler = Scheduler(HostManager(driver.observe(), load_config(ini())))
    result = maintain(scheduler, driver, ["kvm1"], run=reboot, health=lambda _: True, execute=True)
    comes_back.join()
    assert result.status == "complete", result
    assert lab.whereabouts() == {"web": "kvm1 running"}


def test_a_move_with_a_restart(lab, driver):
    lab.add("deaf")
    with pytest.raises(MoveFailed, match="did not shut down"):
        driver.move(guests(driver)["deaf"], "kvm1", "kvm2", "relocate")
    running = guests(driver)["deaf"]
    lab.domain("deaf", "kvm1").destroy()  # as if it had obeyed
    driver.move(running, "kvm1", "kvm2", "relocate")
    assert lab.whereabouts() == {"deaf": "kvm2 running"}


def test_a_controller_mends_a_broken_rule(lab, ini, tmp_path):
    lab.add("web1")
    lab.add("web2")
    rule = "rules: [{name: apart, type: anti-affinity, resources: [web1, web2]}]"
    (site := tmp_path / "site.yaml").write_text(rule)
    conf = load_config(ini(f"[placement_sched]\nsite_file = {site}\n"))
    scheduler = Scheduler(HostManager(load_cluster(URL, conf), conf))
    with Controller(scheduler, load_driver("libvirt", conf, cluster=URL), execute=True) as control:
        assert len(control.step().actions) == 1
        assert control.step().status == "idle"
    places = set(lab.whereabouts().values())
    assert len(places) == 2 and places < {f"{host} running" for host in lab.hosts}


@pytest.mark.parametrize("repeat", ["at once", "after the migration has ended"])
def test_a_repeat_after_a_kill_in_mid_migration(lab, run, ini, tmp_path, repeat):
    lab.add("big", slow=True).setAutostart(1)
    plan, targets = drain_plan(run, tmp_path)
    command = ["-m", "placement_sched", "apply", URL, plan, "--execute", "--config-file", ini()]
    with subprocess.Popen([sys.executable, *command]) as process:
        try:
            eventually(lambda: is_migrating(lab, "big"))
        finally:
            process.kill()
    if repeat == "at once":
        assert is_migrating(lab, "big")
        threading.Timer(3, lab.hurry, ["big"]).start()
    else:
        lab.hurry("big")
        eventually(lambda: not lab.hosts["kvm1"].connect().listAllDomains())
    assert (done := run("apply", plan, "--execute")).code == 0, done
    assert lab.whereabouts() == {"big": f"{targets['big']} running"}
    assert lab.domain("big", targets["big"]).autostart()


def move_until(lab, driver, interruption):
    """Begin a slow move, interrupt it half way, and return the error that it ends in."""
    lab.add("big", slow=True)
    guest, errors = guests(driver)["big"], []

    def move():
        try:
            driver.move(guest, "kvm1", "kvm2", "migrate")
        except ServiceError as error:
            errors.append(error)

    (thread := threading.Thread(target=move)).start()
    eventually(lambda: is_migrating(lab, "big"))
    moving = guests(driver)["big"]
    assert (moving.host, moving.target, moving.lock) == ("kvm1", "kvm2", None)
    interruption()
    thread.join()
    return errors[0]


@pytest.mark.parametrize(("host", "kind"), [("kvm1", MoveTimeout), ("kvm2", TargetRefused)])
def test_a_daemon_dies_in_mid_migration(lab, driver, host, kind):
    error = move_until(lab, driver, lab.hosts[host].stop)
    assert isinstance(error, kind) and f"does not answer at {lab.hosts[host].uri}" in str(error)
    assert guests(driver)["big"].host == "kvm1"
    lab.hosts[host].start()
    eventually(lambda: lab.whereabouts() == {"big": "kvm1 running"})
    lab.hurry("big")
    driver.move(guests(driver)["big"], "kvm1", "kvm2", "migrate")
    assert lab.whereabouts() == {"big": "kvm2 running"}


def test_a_migration_that_takes_too_long_is_cancelled(lab, driver):
    lab.add("big", slow=True)
    driver.move_timeout = 0.5
    with pytest.raises(MoveFailed, match="cancelled"):
        driver.move(guests(driver)["big"], "kvm1", "kvm2", "migrate")
    assert lab.whereabouts() == {"big": "kvm1 running"}


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_a_silent_host_is_unknown_and_keeps_its_guests(lab, cli, run, ini, tmp_path, fault):
    lab.add("web")
    plan, targets = drain_plan(run, tmp_path)
    assert run("apply", plan, "--execute").code == 0
    getattr(lab.hosts[silent := targets["web"]], fault)()
    conf = ini(timeout=5) if fault == "freeze" else ini()
    cluster = load_cluster(URL, load_config(conf))
    assert [host.name for host in cluster.hosts if host.state == "unknown"] == [silent]
    assert [(guest.id, guest.host) for guest in cluster.resources] == [("web", silent)]
    back = cli("apply", URL, plan, "--reverse", "--execute", "--config-file", conf)
    assert back.code in (1, 3) and silent in back.out + back.err
    lab.hosts[silent].start()
    assert lab.whereabouts() == {"web": f"{silent} running"}


def test_a_host_that_was_never_seen_is_a_gap_and_no_host_at_all_an_error(lab, driver, run):
    lab.hosts["kvm3"].stop()
    (gap,) = driver.observe().gaps
    assert "never been seen" in gap.text and lab.hosts["kvm3"].uri in gap.text
    lab.hosts["kvm1"].stop()
    lab.hosts["kvm2"].stop()
    assert not driver.host_answers("kvm1")
    assert (shown := run("show")).code == 3 and "no host answers" in shown.err


def test_leftover_definitions_and_shared_names(lab, driver):
    elsewhere = lab.hosts["kvm2"].connect()
    elsewhere.defineXML(lab.add("web").XMLDesc(2))
    elsewhere.defineXML(lab.add("idle", running=False).XMLDesc(2))
    lab.add("template", running=False)
    lab.add("template", "kvm3", running=False)
    seen = guests(driver)
    assert (seen["web"].host, seen["web"].mobility) == ("kvm1", "free")
    assert "also defined on kvm2" in seen["idle"].pin_reason
    namesakes = [guest.host for key, guest in seen.items() if key.startswith("template@")]
    assert sorted(namesakes) == ["kvm1", "kvm3"]
    driver.move(seen["web"], "kvm1", "kvm2", "migrate")
    assert lab.whereabouts()["web"] == "kvm2 running"


def test_what_changed_since_the_plan_stops_a_move(lab, driver):
    domain = lab.add("idle", running=False)
    planned = guests(driver)["idle"]
    domain.create()
    with pytest.raises(MoveFailed, match="has been started"):
        driver.move(planned, "kvm1", "kvm2", "migrate")
    domain.managedSave()
    with pytest.raises(MoveFailed, match="memory is saved on the host"):
        driver.move(planned, "kvm1", "kvm2", "migrate")
    assert lab.whereabouts() == {"idle": "kvm1 stopped"}


def test_a_guest_with_no_definition_moves_but_is_never_stopped(lab, driver):
    lab.add("fleeting").undefine()
    driver.move(guests(driver)["fleeting"], "kvm1", "kvm2", "migrate")
    with pytest.raises(ServiceError, match="no definition"):
        driver.stop(guests(driver)["fleeting"])
    assert lab.whereabouts() == {"fleeting": "kvm2 running undefined"}


def test_the_same_hosts_have_one_identity_and_are_listed_once(lab, driver, ini):
    one, two, _ = (host.uri for host in lab.hosts.values())
    assert driver.identity().startswith("lab-")
    other = load_driver("libvirt", load_config(ini(uris=f"{two},{one}")), cluster="libvirt://b")
    assert other.identity() == driver.identity()
    with pytest.raises(InvalidInput, match="the same host name, kvm1"):
        load_cluster(URL, load_config(ini(uris=f"{one},{one}&mode=legacy")))


def test_check_driver(lab, driver):
    lab.add("web")
    check_driver(driver, URL)
    assert lab.whereabouts() == {"web": "kvm1 running"}


def test_the_manual(lab, cli, ini, tmp_path, monkeypatch):
    lab.add("web")
    ini()
    monkeypatch.chdir(tmp_path)
    commands = commands_of("libvirt.md")
    assert [cli(*words).code for words in commands] == [0] * 5
    assert lab.whereabouts() == {"web": "kvm1 running"}
