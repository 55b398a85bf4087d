"""What a controller and rolling maintenance need of the driver."""

import pytest

from placement_sched import Resource
from placement_sched.drivers import MoveFailed, load_driver
from placement_sched.exceptions import ServiceError
from placement_sched.model import Need
from placement_sched.platforms.proxmox import details
from tests.platforms.proxmox.rows import GIB, by_key, storage_row
from tests.services.proxmox_model import AUDIT

either_way = pytest.mark.parametrize("ha", [False, True], ids=["plain", "HA"])


@pytest.fixture
def driver(proxmox, pve, copying):
    return load_driver("proxmox", copying(), cluster=proxmox.url)


def configs_read(proxmox):
    paths = [path for _, path, _ in proxmox.requests if path.endswith("/config")]
    proxmox.requests.clear()
    return sorted(int(path.split("/")[-2]) for path in paths)


def test_each_configuration_is_read_again_in_its_turn(proxmox, pve, driver, monkeypatch):
    monkeypatch.setattr(details, "REFRESH_READS", 4)
    for vmid in range(100, 108):
        pve.add_guest(f"vm:{vmid}", "a")
    driver.observe()
    assert len(configs_read(proxmox)) == 8
    pve.configs["vm:103"]["usb0"] = "host=1-2"
    rounds = [(driver.observe(), configs_read(proxmox)) for _ in range(4)]
    assert [len(read) for _, read in rounds] == [2] * 4
    assert sorted(vmid for _, read in rounds for vmid in read) == list(range(100, 108))
    assert by_key(rounds[-1][0].resources)["vm:103"].mobility == "pinned"


@pytest.mark.parametrize("change", [{"status": "stopped"}, {"node": "b"}, {"lock": "snapshot"}])
def test_a_guest_whose_row_changes_is_read_at_once(proxmox, pve, driver, change):
    pve.add_guest("vm:100", "a")
    pve.add_guest("vm:101", "a")
    driver.observe()
    proxmox.requests.clear()
    pve.guests["vm:100"] |= change
    pve.guests["vm:101"] |= {"mem": 3 * GIB, "cpu": 0.5}
    assert driver.observe().resources[1].usage == {"cpu": 1, "memory": 3 * GIB}
    assert configs_read(proxmox) == [100]


def test_remembered_answers_meet_the_storages_of_now(pve, driver):
    pve.add_guest("vm:100", "a")
    assert not driver.observe().resources[0].local_data
    for row in pve.storages:
        row["shared"] = 0
    assert driver.observe().resources[0].local_data


def test_what_was_known_of_a_guest_outlasts_its_node(pve, driver):
    pve.add_guest("vm:100", "a", config={"scsi0": "local:100/vm-100-disk-0.raw,size=1G"})
    driver.observe()
    pve.power_off("a")
    assert (driver.observe().resources[0].local_data, driver.gaps()) == (True, [])


STALE = {
    "a device": ({"usb0": "host=1-2"}, "pinned (passthrough device usb0)"),
    "a script": ({"hookscript": "local:snippets/x"}, "local hookscript"),
    "a storage that b lacks": ({"scsi1": "san:vm-100-disk-1"}, "b lacks storage:san"),
    "a large disk": ({"scsi1": "tank:vm-100-disk-1,size=60G"}, "60 GiB of tank, and b has 50 GiB"),
    "a device that is taken": ({"hostpci0": "mapping=vgpu"}, "1 of pci:vgpu, and b has 0"),
    "a device that needs a restart": ({"hostpci0": "mapping=nic"}, "no longer move live"),
}


@pytest.mark.parametrize(("config", "message"), STALE.values(), ids=STALE)
def test_no_guest_moves_on_a_remembered_configuration(proxmox, pve, driver, config, message):
    pve.storages += [storage_row("san", "a"), *(storage_row("tank", n, 0, 99, 49) for n in "ab")]
    pve.mappings["pci"] = [
        {"id": "vgpu", "map": ["node=a", "node=b"], "live-migration-capable": 1},
        {"id": "nic", "map": ["node=a", "node=b"]},
    ]
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_guest("vm:101", "b", config={"hostpci0": "mapping=vgpu"})
    seen = driver.observe().resources[0]
    pve.configs["vm:100"] |= config
    with pytest.raises(MoveFailed) as caught:
        driver.move(seen, "a", "b", "migrate")
    assert message in str(caught.value)
    assert proxmox.posts == []


def test_a_check_that_was_forbidden_once_is_asked_for_again(proxmox, pve, driver):
    pve.add_guest("vm:100", "a")
    pve.preconditions["vm:100"] = {"local_resources": ["clipboard=vnc"]}
    pve.privileges.remove("VM.Migrate")
    [seen] = driver.observe().resources
    pve.privileges.add("VM.Migrate")
    with pytest.raises(MoveFailed, match="clipboard=vnc"):
        driver.move(seen, "a", "b", "migrate")
    assert proxmox.posts == []


def test_a_guest_that_cannot_be_read_again_stays(proxmox, pve, driver):
    pve.add_guest("vm:100", "a")
    [seen] = driver.observe().resources
    proxmox.fail("100/config", (596, "Connection timed out", b""))
    with pytest.raises(MoveFailed, match="596"):
        driver.move(seen, "a", "b", "migrate")
    assert proxmox.posts == []


def test_ha_is_not_asked_for_a_storage_that_it_would_ignore(proxmox, pve, driver):
    pve.add_guest("vm:100", "a", ha=True)
    moving = Resource(
        "vm:100",
        host="a",
        target="b",
        needs={"root": Need({"disk": "1G"})},
        assignment={"root": ["old"]},
        target_assignment={"root": ["new"]},
    )
    with pytest.raises(MoveFailed, match="HA cannot move its disks to another storage"):
        driver.move(moving, "a", "b", "migrate")
    assert proxmox.posts == []


NO_GUESTS = AUDIT - {"VM.Audit"}
GAPS = {
    "guests may be hidden": (lambda s: s.model.privileges.remove("VM.Audit"), "VM.Audit"),
    "a role on one guest hides it": (
        lambda s: s.model.acls.update({"/vms/100": {"VM.Migrate": 1}}),
        "VM.Audit on /vms/100",
    ),
    "no access to any guest": (lambda s: s.model.acls.update({"/vms": {}}), "VM.Audit on /vms"),
    "a role that does not propagate": (
        lambda s: vars(s.model).update(acls={"/vms": {"VM.Audit": 0}}, privileges=NO_GUESTS),
        "VM.Audit on /vms",
    ),
    "a role on one guest shows it": (
        lambda s: s.model.acls.update({"/vms/100": {"VM.Migrate": 0, "VM.Audit": 0}}),
        None,
    ),
    "HA is hidden": (lambda s: s.model.privileges.remove("Sys.Audit"), "Sys.Audit"),
    "a guest has no size": (lambda s: s.model.guests["vm:100"].pop("maxmem"), "no size"),
    "a node has no figures": (lambda s: s.model.nodes["b"].pop("maxmem"), "no figures for b"),
    "a guest cannot be read": (lambda s: s.fail("/config$", (500, "no", b"")), "vm:100"),
    "a node is down": (lambda s: s.model.power_off("a"), None),
    "nothing": (lambda s: None, None),
}


@pytest.mark.parametrize(("change", "words"), GAPS.values(), ids=GAPS)
def test_partial_data_is_marked_on_every_read(proxmox, pve, driver, change, words):
    pve.add_guest("vm:100", "a")
    change(proxmox)
    for _ in range(2):
        driver.observe()
        assert words in " ".join(driver.gaps()) if words else driver.gaps() == []


def test_a_warning_is_given_once_for_as_long_as_it_holds(proxmox, pve, driver, caplog):
    pve.add_guest("vm:100", "a")
    pve.privileges.remove("Pool.Audit")
    for up in (True, False, False, True, False):
        (pve.power_on if up else pve.power_off)("c")
        driver.observe()
        proxmox.fail("cluster/resources", (500, "timeout", b""), times=1)
        with pytest.raises(ServiceError):
            driver.observe()
    assert caplog.text.count("Pool.Audit") == 1
    holds = [record.caveat[1] for record in caplog.records if "state of c" in record.message]
    assert holds == [True, False, True]


@either_way
@pytest.mark.parametrize("sid", ["vm:100", "ct:100"])
def test_stop_and_start_wait_and_can_be_repeated(proxmox, pve, driver, ha, sid):
    pve.add_guest(sid, "a", ha=ha)
    for call, state in [(driver.stop, "stopped")] * 2 + [(driver.start, "running")] * 2:
        call(Resource(sid))
        assert (pve.guests[sid]["status"], driver.observe().resources[0].state) == (state, state)
    assert [path.rpartition("/")[2] for path, _ in proxmox.posts] == ["shutdown", "start"]


POWER_FAULTS = {
    "ignores the shutdown": (False, {}, "no-shutdown", "did not shut down: .*got timeout"),
    "HA gives up": (True, {}, "no-shutdown", "error state"),
    "does not start": (False, {"status": "stopped"}, "no-start", "did not start: start failed"),
    "locked": (False, {"lock": "backup"}, None, r"locked \(backup\)"),
}


@pytest.mark.parametrize(("ha", "row", "fate", "message"), POWER_FAULTS.values(), ids=POWER_FAULTS)
def test_a_failed_stop_or_start_says_why(pve, driver, ha, row, fate, message):
    pve.add_guest("vm:100", "a", ha=ha, **row)
    pve.fates["vm:100"] = fate
    with pytest.raises(ServiceError, match=message):
        (driver.start if fate == "no-start" else driver.stop)(Resource("vm:100"))


@either_way
def test_a_node_stays_in_maintenance_through_a_reboot(proxmox, pve, driver, cli, ha):
    pve.add_guest("vm:100", "b", ha=ha)
    pve.add_guest("vm:101", "c")

    def state_after(action, *arguments):
        action("a", *arguments)
        placed = cli("place", proxmox.url, "--cpu", "1", "--format", "json").json["placements"]
        return driver.observe().hosts[0].state, placed[0]["host"]

    assert state_after(pve.set_maintenance) == ("maintenance", "b")
    assert state_after(pve.power_off) == ("unknown", "b")
    assert state_after(pve.power_on) == ("maintenance", "b")
    assert state_after(pve.set_maintenance, False) == ("online", "a")
