"""The live reader, against the stand-in."""

import pytest

from placement_sched import HostAffinity, HostManager, Scheduler, load_cluster
from placement_sched.exceptions import ServiceError
from tests.platforms.proxmox.rows import GIB, by_key, storage_row, targets
from tests.services.proxmox import EXAMPLE
from tests.services.proxmox_model import AUDIT

SECTION = "placement_sched_proxmox"


def test_the_api_gives_what_the_folder_gives(proxmox, caplog):
    proxmox.model.load(EXAMPLE)
    live = load_cluster(proxmox.url)
    assert caplog.messages == []
    assert proxmox.posts == []
    assert live.to_dict() == load_cluster(EXAMPLE).to_dict()


@pytest.mark.parametrize("version", [8, 9])
def test_groups_on_either_version(proxmox, pve, version, caplog):
    pve.version = version
    pve.add_guest("vm:100", "a", ha={"group": "g"})
    pve.groups = [
        {"group": "g", "type": "group", "nodes": "a:2,b", "restricted": 1, "nofailback": 1}
    ]
    pve.add_rule("ha-group-g", "node-affinity", resources="vm:100", nodes="a:2,b", strict=1)
    cluster = load_cluster(proxmox.url)
    assert cluster.rules == (HostAffinity("ha-group-g", ["vm:100"], {"a": 2, "b": 0}),)
    assert (cluster.resources[0].failback, cluster.weigher, caplog.messages) == (False, None, [])


def test_a_group_that_version_9_has_converted(proxmox, pve, caplog):
    pve.add_guest("vm:100", "a", ha={"group": "g"})
    pve.add_rule("ha-group-g", "node-affinity", resources="vm:100", nodes="a,b", strict=1)
    assert targets(load_cluster(proxmox.url), "vm:100") == "b"
    assert caplog.messages == []


def test_a_rule_that_proxmox_calls_infeasible(proxmox, pve, caplog):
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_rule("r", "node-affinity", resources="vm:100", nodes="a", errors={"nodes": "no way\n"})
    assert not load_cluster(proxmox.url).rules[0].enabled
    assert "Proxmox ignores it: no way" in caplog.text


GPU_ALLOWED = ["lxc.cgroup2.devices.allow", "c 226:0 rwm"]
GPU_MOUNTED = ["lxc.mount.entry", "/dev/dri dev/dri none bind,create=dir"]
HARMLESS = [
    ["lxc.cgroup2.devices.allow", "c 10:200 rwm"],
    ["lxc.mount.entry", "/dev/net/tun dev/net/tun none bind,create=file"],
    ["lxc.mount.entry", "tmpfs tmp tmpfs defaults"],
    ["lxc.idmap", "u 0 100000 65536"],
]
PINS = {
    "shared disk": ("vm", {}, "bc", None),
    "local disk": ("vm", {"virtio1": "local:100/d.raw,size=1G"}, "", "local disk local:100/d.raw"),
    "local EFI disk": ("vm", {"efidisk0": "file=local:e"}, "", "local disk local:e"),
    "disk marked shared": ("vm", {"scsi1": "/dev/mapper/san,shared=1"}, "bc", None),
    "volume marked shared": ("vm", {"scsi1": "local:100/d.raw,shared=1"}, "", "local disk local:"),
    "raw disk": ("vm", {"scsi1": "/dev/disk/by-path/pci-0:1"}, "", "host device /dev/disk/"),
    "local ISO": ("vm", {"ide2": "local:iso/d.iso,media=cdrom"}, "", "local CD image"),
    "real CD drive": ("vm", {"ide2": "cdrom,media=cdrom"}, "", "host device cdrom"),
    "cloud-init": ("vm", {"ide0": "local:100/vm-100-cloudinit.qcow2,media=cdrom"}, "bc", None),
    "storage on some nodes": ("vm", {"scsi1": "san:vm-100-disk-1"}, "c", None),
    "PCI": ("vm", {"hostpci0": "0000:01:00.0,pcie=1"}, "", "passthrough device hostpci0"),
    "USB": ("vm", {"usb0": "host=1234:5678"}, "", "passthrough device usb0"),
    "made anew": ("vm", {"usb0": "spice", "serial0": "socket", "scsihw": "pvscsi"}, "bc", None),
    "mapped": ("vm", {"hostpci0": "mapping=nic"}, "", "(nic) cannot move while it runs"),
    "mapped, moves live": ("vm", {"hostpci0": "mapping=vgpu,mdev=x"}, "b", None),
    "virtiofs": ("vm", {"virtiofs0": "share,cache=auto"}, "", "virtiofs0 (share)"),
    "encrypted": ("vm", {"amd-sev": "type=std"}, "", "encrypted memory"),
    "bind mount": ("ct", {"mp0": "/srv/a:b,mp=/data"}, "", "bind mount /srv/a:b"),
    "shared bind mount": ("ct", {"mp0": "/mnt/nfs,mp=/data,shared=1"}, "bc", None),
    "container's volume marked shared": ("ct", {"mp0": "local:100/d.raw,shared=1"}, "", "local"),
    "local hookscript": ("ct", {"hookscript": "local:snippets/h.sh"}, "", "local hookscript"),
    "local cicustom": ("vm", {"cicustom": "meta=san:m,user=local:u"}, "", "local cicustom local:u"),
    "snippet on some nodes": ("vm", {"hookscript": "san:snippets/h.sh"}, "c", None),
    "raw mount": (
        "ct",
        {"lxc": [GPU_ALLOWED, GPU_MOUNTED]},
        "",
        "raw entry lxc.mount.entry: /dev/dri",
    ),
    "raw device": ("ct", {"lxc": [GPU_ALLOWED]}, "", "devices.allow: c 226:0"),
    "raw network card": ("ct", {"lxc": [["lxc.net.1.type", "phys"]]}, "", "lxc.net.1.type"),
    "raw hook": ("ct", {"lxc": [["lxc.hook.mount", "/root/gpu.sh"]]}, "", "/root/gpu.sh"),
    "raw mount table": ("ct", {"lxc": [["lxc.mount.fstab", "/root/fstab"]]}, "", "/root/fstab"),
    "raw profile": ("ct", {"lxc": [["lxc.seccomp.profile", "/root/allow"]]}, "", "/root/allow"),
    "raw device beside tun": ("ct", {"lxc": [*HARMLESS, GPU_ALLOWED]}, "", "allow: c 226:0"),
    "harmless raw entries": ("ct", {"lxc": HARMLESS}, "bc", None),
    "container's device": ("ct", {"dev0": "/dev/dri/card0", "dev1": "/dev/net/tun"}, "", "dev0"),
}


@pytest.fixture
def equipped(pve):
    pve.storages += [storage_row("san", "a"), storage_row("san", "c")]
    pve.mappings["pci"] = [
        {"id": "nic", "map": ["node=a,path=0000:02:00.0", "id=1:2,node=c,path=0000:03:00.0"]},
        {"id": "vgpu", "map": ["node=a,path=x", "node=b,path=y"], "live-migration-capable": 1},
    ]
    pve.mappings["dir"] = [{"id": "share", "map": ["node=a,path=/srv"]}]
    pve.mdev_types["vgpu"] = {"x": 2}
    return pve


@pytest.mark.parametrize(("kind", "config", "allowed", "reason"), PINS.values(), ids=PINS)
def test_pins_need_only_an_auditor(proxmox, equipped, caplog, kind, config, allowed, reason):
    equipped.privileges = AUDIT
    equipped.add_guest(f"{kind}:100", "a", config=config)
    cluster = load_cluster(proxmox.url)
    assert targets(cluster, f"{kind}:100") == allowed
    pin_reason = cluster.resources[0].pin_reason
    assert reason in pin_reason if reason else pin_reason is None
    assert caplog.messages == []


def test_what_is_declared_on_every_node_pins_nothing(proxmox, pve, configured):
    config = {"hookscript": "local:snippets/h.sh", "dev0": "/dev/dri/card0"}
    pve.add_guest("ct:100", "a", config=config | {"lxc": [GPU_ALLOWED, GPU_MOUNTED]})
    pve.add_guest("ct:101", "a", config={"mp0": "/dev/dri,mp=/x"})  # Proxmox refuses this one
    conf = configured(SECTION, on_every_node="local:snippets/,/dev/dri")
    cluster = load_cluster(proxmox.url, conf)
    assert (targets(cluster, "ct:100"), targets(cluster, "ct:101")) == ("bc", "")


def test_a_stopped_vm_goes_where_its_mapping_is(proxmox, equipped):
    equipped.add_guest("vm:100", "a", status="stopped", config={"hostpci0": "mapping=nic"})
    assert targets(load_cluster(proxmox.url), "vm:100") == "c"


def test_local_disks_may_be_copied_to_the_same_storage(proxmox, pve, configured):
    pve.storages += [storage_row("zfs", node, shared=0) for node in "ab"]
    pve.add_guest("vm:100", "a", config={"scsi0": "zfs:vm-100-disk-0"})
    cluster = load_cluster(proxmox.url, configured(SECTION, copy_local_disks=True))
    assert targets(cluster, "vm:100") == "b"
    check = Scheduler(HostManager(cluster)).check_move("vm:100", "c")
    assert "storage:zfs" in check.reasons[0]


def test_proxmox_own_check_adds_what_the_configuration_hides(proxmox, pve):
    pve.add_guest("vm:100", "a", config={"usb0": "host=1-2"})
    pve.preconditions["vm:100"] = {
        "local_disks": [{"volid": "local:snapshot-state", "cdrom": 0}],
        "local_resources": ["usb0", "clipboard=vnc"],
        "not_allowed_nodes": {"b": {"unavailable_storages": ["old"]}},
    }
    [resource] = load_cluster(proxmox.url).resources
    assert resource.pin_reason == (
        "passthrough device usb0; local disk local:snapshot-state; local resource clipboard=vnc"
    )
    assert "storage:old" in resource.requires


@pytest.mark.parametrize(
    ("config", "cpu"), [({"cores": 16}, 16), ({"cores": 4, "cpulimit": "1.5"}, 1.5), ({}, 0)]
)
def test_a_container_counts_as_the_ha_scheduler_counts_it(proxmox, pve, config, cpu):
    pve.add_guest("ct:100", "a", cpu=16, config=config)
    [resource] = load_cluster(proxmox.url).resources
    assert (resource.demand["cpu"], resource.cpu_unlimited) == (cpu, not cpu)
    assert resource.demand["memory"] == 4 * GIB


def test_a_migration_outside_ha_holds_both_ends(proxmox, pve):
    pve.add_guest("vm:100", "a")
    pve.add_guest("vm:101", "a", lock="migrate")
    pve.start_migration("vm:100", "c")
    moving, left_locked = load_cluster(proxmox.url).resources
    assert (moving.target, moving.mobility) == ("c", "free")
    assert (left_locked.target, left_locked.lock) == (None, "migrate")


@pytest.mark.parametrize("privilege", sorted(AUDIT - {"Pool.Audit"}))
def test_a_missing_permission_is_named_and_allows_no_move(proxmox, equipped, caplog, privilege):
    equipped.add_guest("vm:100", "a", config={"hostpci0": "mapping=vgpu"})
    equipped.privileges = AUDIT - {privilege}
    cluster = load_cluster(proxmox.url)
    assert privilege in caplog.text
    assert len(set(caplog.messages)) == len(caplog.messages)
    assert not cluster.resources or targets(cluster, "vm:100") == ""


def test_a_dead_node_is_not_asked(proxmox, pve, caplog):
    pve.add_guest("vm:100", "c")
    pve.nodes["c"]["status"] = "offline"
    assert by_key(load_cluster(proxmox.url).hosts)["c"].state == "unknown"
    assert not any(path.startswith("/nodes/c") for _, path, _ in proxmox.requests)
    assert "disks and devices of vm:100 are unknown" in caplog.text


@pytest.mark.parametrize("status", [403, 500, 595])
def test_one_guest_that_cannot_be_read(proxmox, pve, caplog, status):
    pve.add_guest("vm:100", "a")
    pve.add_guest("vm:101", "b")
    proxmox.fail("100/config", (status, "no", b""))
    assert ["storage:ceph" in r.requires for r in load_cluster(proxmox.url).resources] == [
        False,
        True,
    ]
    assert "disks and devices of vm:100 are unknown" in caplog.text


def test_pins_can_be_skipped(proxmox, pve, configured, caplog):
    pve.add_guest("vm:100", "a")
    load_cluster(proxmox.url, configured(SECTION, read_pins=False))
    assert not any(path.startswith("/nodes") for _, path, _ in proxmox.requests)
    assert "read_pins is off" in caplog.text


def test_what_proxmox_filters_in_silence_is_warned_of(proxmox, pve, caplog):
    pve.add_guest("vm:100", "a", pool="shop")
    pve.options = {"crs": {"ha": "static"}}
    pve.privileges -= {"Pool.Audit", "Mapping.Audit", "Sys.Audit"}
    cluster = load_cluster(proxmox.url)
    assert (cluster.resources[0].labels, cluster.weigher) == ({}, None)
    for privilege in ("Pool.Audit on /pool", "Mapping.Audit on /mapping", "Sys.Audit on /"):
        assert privilege in caplog.text


def test_proxmox_own_balancer(proxmox, pve):
    assert not load_cluster(proxmox.url).auto_balance
    pve.options = {"crs": {"ha": "dynamic", "ha-auto-rebalance": 1}}
    assert load_cluster(proxmox.url).auto_balance


FAILURES = {
    "rules fail": ("ha/rules", (500, "cfs lock timeout", b""), "ha/rules: 500 cfs lock timeout"),
    "a web page": ("cluster/resources", (200, "OK", b"<html>"), "not that of a Proxmox API"),
    "no data": ("cluster/resources", (200, "OK", b'{"data": null}'), "gave an odd answer"),
    "odd rules": ("ha/rules", (200, "OK", b'{"data": [1]}'), "ha/rules gave an odd answer"),
    "a redirect": ("resources", (302, "Found", b"", ("Location", "/elsewhere")), "302 Found"),
    "hangs up": ("resources", "hang-up", "GET /cluster/resources: "),
    "cause in the body": (
        "ha/rules",
        (500, "failed", b'{"message": "failed\\nfor this reason\\n"}'),
        "500 failed for this reason",
    ),
    "silent": ("resources", "hang", "timed out after 0.5 s"),
}


@pytest.mark.parametrize(("where", "fault", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failing_api_is_a_service_error(proxmox, pve, configured, where, fault, message):
    proxmox.fail(where, fault)
    with pytest.raises(ServiceError, match=message):
        load_cluster(proxmox.url, configured(SECTION, timeout=0.5 if fault == "hang" else 30))


def test_a_closed_connection_is_opened_again(proxmox, pve):
    proxmox.fail("ha/rules", "hang-up", times=1)
    assert len(load_cluster(proxmox.url).hosts) == 3


NO_PATH = (501, "not implemented", b"")


@pytest.mark.parametrize("device", [{"usb0": "mapping=key"}, {"virtiofs0": "key"}])
@pytest.mark.parametrize(("status", "allowed"), [("stopped", "c"), ("running", "")])
def test_the_check_lists_mapped_devices_that_hold_only_a_running_vm(
    proxmox, pve, device, status, allowed
):
    pve.mappings["usb"] = pve.mappings["dir"] = [{"id": "key", "map": ["node=a", "node=c"]}]
    pve.add_guest("vm:100", "a", status=status, config=device)
    pve.preconditions["vm:100"] = {"local_resources": list(device)}
    assert targets(load_cluster(proxmox.url), "vm:100") == allowed


CHECKS = {
    "clear": ({"allowed_nodes": ["b", "c"]}, "bc"),
    "storage on some nodes": (
        {"allowed_nodes": ["c"], "not_allowed_nodes": {"b": {"unavailable_storages": ["ceph"]}}},
        "c",
    ),
    "local disk": (
        {"allowed_nodes": ["b", "c"], "local_disks": [{"volid": "ceph:vm-100-disk-0"}]},
        "",
    ),
    "local resource": ({"allowed_nodes": ["b", "c"], "local_resources": ["hostpci0"]}, ""),
    "mapping on some nodes": (
        {"allowed_nodes": ["b"], "mapped-resource-info": {"hostpci0": {"name": "vgpu"}}},
        "b",
    ),
}


@pytest.mark.parametrize("config", [True, False], ids=["with config", "alone"])
@pytest.mark.parametrize(("answer", "allowed"), CHECKS.values(), ids=CHECKS)
def test_the_check_stands_in_for_what_is_withheld(
    proxmox, equipped, caplog, config, answer, allowed
):
    equipped.privileges.remove("Datastore.Audit")
    equipped.add_guest("vm:100", "a")
    equipped.preconditions["vm:100"] = answer
    if not config:
        proxmox.fail("/config", NO_PATH)
    assert targets(load_cluster(proxmox.url), "vm:100") == allowed
    assert [message.partition(";")[0] for message in caplog.messages] == [
        "some storages may be hidden"
    ]


def test_withheld_extras_are_warned_of(proxmox, pve, caplog):
    pve.add_guest("ct:100", "a", ha=True)
    proxmox.fail("/config|/options|manager_status", NO_PATH)
    assert load_cluster(proxmox.url).resources[0].ha
    for unknown in ("crs mode", "targets of HA's moves", "disks and devices of ct:100"):
        assert unknown in caplog.text


def test_a_deleted_group_on_a_version_9_without_rules(proxmox, pve, caplog):
    pve.add_guest("vm:100", "a", ha={"group": "gone"})
    assert load_cluster(proxmox.url).rules == ()
    assert "HA group 'gone'" in caplog.text


@pytest.mark.parametrize(("status", "state"), [("running", "starting"), ("stopped", "stopped")])
def test_a_guest_that_ha_has_stopped_for_a_move_keeps_its_room(proxmox, pve, status, state):
    pve.add_guest("ct:100", "a", ha=True, status=status)
    pve.fates["ct:100"] = "stuck"
    pve.request_ha("ct:100", "b", "relocate")
    for _ in range(3):
        pve.step()
    [guest] = load_cluster(proxmox.url).resources
    assert (pve.is_running("ct:100"), guest.state, guest.target) == (False, state, "b")
