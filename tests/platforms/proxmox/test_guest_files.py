"""A saved folder with the guests' files knows what the API knows."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import HostManager, Scheduler, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.planning import resilience
from placement_sched.platforms.proxmox.guest_file import parse_guest_file
from tests.platforms.proxmox.rows import NODES, guest_row, storage_row, targets
from tests.services.proxmox import EXAMPLE

STORAGES = [
    *(storage_row("ceph", node) for node in "abc"),
    *(storage_row("tank", node, shared=0, plugintype="zfspool", size=500) for node in "ab"),
]
DISK = "scsi0: ceph:vm-100-disk-0,size=8G\n"
VM = "nodes/a/qemu-server/100.conf"
SECRET = "hunter2-made-up"


@pytest.fixture
def saved(folder):
    def write(files, sid="vm:100", storages=STORAGES):
        path = folder([*NODES, *storages, guest_row(sid, "a")])
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


def per_node(name, **answers):
    return {f"nodes/{node}/{name}": answer for node, answer in answers.items()}


def cpu(model):
    return {"cpuinfo": {"model": model}}


CASES = {
    "shared disk": ({VM: DISK}, "bc", "safe"),
    "no file": ({}, "bc", "unknown"),
    "saved after it moved": ({"nodes/b/qemu-server/100.conf": DISK}, "bc", "safe"),
    "local disk": ({VM: "scsi0: tank:vm-100-disk-0"}, "", "unsafe"),
    "replicated": (
        {VM: "scsi0: tank:vm-100-disk-0", "replication.cfg": "local: 100-0\n\ttarget b"}
        | per_node("replication.json", a=[{"id": "100-0", "last_sync": 1}]),
        "b",
        "safe",
    ),
    "its replication's state is not saved": (
        {VM: "scsi0: tank:vm-100-disk-0", "replication.cfg": "local: 100-0\n\ttarget b"},
        "b",
        "unknown",
    ),
    "the installer's bridge": ({VM: f"{DISK}net0: bridge=vmbr0"}, "bc", "safe"),
    "a bridge that is not saved": ({VM: f"{DISK}net0: bridge=dmz"}, "", "unknown"),
    "the default CPU type": ({VM: f"{DISK}cpu: x86-64-v2-AES"}, "bc", "safe"),
    "a newer CPU type, and no node's": ({VM: f"{DISK}cpu: x86-64-v4"}, "", "unknown"),
    "Ceph without its pools": (
        {VM: DISK, "ceph/metadata.json": {"osd": [{"hostname": "a"}]}},
        "bc",
        "unknown",
    ),
    "its replication fails": (
        {VM: "scsi0: tank:vm-100-disk-0", "replication.cfg": "local: 100-0\n\ttarget b"}
        | per_node("replication.json", a=[{"id": "100-0", "last_sync": 1, "fail_count": 900}]),
        "",
        "unsafe",
    ),
    "a snapshot's disk": ({VM: f"{DISK}[old]\nscsi1: tank:vm-100-disk-1"}, "", None),
    "a snapshot's device": ({VM: f"{DISK}[old]\nusb0: host=1-2"}, "bc", "safe"),
    "a device": ({VM: f"{DISK}usb0: host=1-2"}, "", "unsafe"),
    "a storage that is not listed": ({VM: "scsi0: nas:100/disk.raw"}, "", "unknown"),
    "a mapping that is not saved": ({VM: f"{DISK}hostpci0: mapping=gpu"}, "", "unknown"),
    "a mapping": (
        {
            VM: f"{DISK}hostpci0: mapping=gpu",
            "mapping/pci.cfg": "gpu\n\tmap node=a,path=1\n\tmap node=c,path=1\n"
            "\tlive-migration-capable 1\n",
        },
        "c",
        "safe",
    ),
    "the node's CPU": (
        {VM: f"{DISK}cpu: host"} | per_node("status.json", a=cpu("X"), b=cpu("Y"), c=cpu("X")),
        "c",
        "safe",
    ),
    "a CPU that is not saved": ({VM: f"{DISK}cpu: host"}, "", "safe"),
    "a bridge": (
        {VM: f"{DISK}net0: virtio=02:00:00:00:00:01,bridge=dmz"}
        | per_node("network.json", a=[{"iface": "dmz"}], b=[{"iface": "dmz"}], c=[]),
        "b",
        "safe",
    ),
}


@pytest.mark.parametrize(("files", "allowed", "verdict"), CASES.values(), ids=CASES)
def test_moves_and_losses(saved, files, allowed, verdict):
    cluster = load_cluster(saved(files))
    assert targets(cluster, "vm:100") == allowed
    assert verdict in (None, resilience(Scheduler(HostManager(cluster))).status)


def test_without_shared_storage_every_disk_is_local(saved):
    cluster = load_cluster(saved({}, storages=STORAGES[3:]))
    assert (cluster.gaps, targets(cluster, "vm:100")) == ((), "")
    assert resilience(Scheduler(HostManager(cluster))).status == "unsafe"


def test_the_options_apply_to_a_folder(saved, copying):
    path = saved({VM: "scsi0: tank:vm-100-disk-0,size=8G"})
    assert "copy_local_disks" in load_cluster(path).resources[0].pin_reason
    assert targets(load_cluster(path, copying()), "vm:100") == "b"


def test_a_container_with_raw_entries(saved):
    text = "rootfs: ceph:vm-100-disk-0\ncores: 3\nlxc.mount.entry = /dev/dri dev/dri none bind\n"
    [guest] = load_cluster(saved({"nodes/a/lxc/100.conf": text}, "ct:100")).resources
    assert (guest.demand["cpu"], guest.pin_reason) == (3, "raw entry lxc.mount.entry: /dev/dri")


def test_no_secret_is_kept(saved, caplog):
    keys = ("cipassword", "sshkeys", "args", "description", "lxc.environment")
    text = f"#{SECRET}\n{DISK}" + "".join(f"{key}: {SECRET}\n" for key in keys)
    cluster = load_cluster(saved({VM: text}))
    assert SECRET not in json.dumps(cluster.to_dict()) + caplog.text


BROKEN = {
    "a stray line": ({VM: f"{DISK}{SECRET}"}, "100.conf: line 2: expected 'key: value'"),
    "a bad size": ({VM: "\nscsi0: ceph:x,size=huge"}, "100.conf: line 2: scsi0: size"),
    "two files run together": ({VM: DISK * 2}, "100.conf: line 2: scsi0 is repeated"),
    "empty": ({VM: ""}, "100.conf: it has no settings"),
    "twice": ({VM: DISK, "nodes/b/qemu-server/100.conf": DISK}, "are for vm:100; keep one"),
    "a mapping without a name": ({"mapping/pci.cfg": "\tmap node=a"}, "pci.cfg: line 1: expected"),
    "a node's answer": (per_node("network.json", a={"iface": 1}), "network.json"),
    "rules under another name": ({"rules.json": []}, "rules.json: this file would not be read"),
    "resources too": ({"ha-resources.json": []}, "ha-resources.json: this file would not"),
    "no version": ({"pveversion": "pve-manager/9.2"}, "pveversion: expected the output of"),
}


@pytest.mark.parametrize(("files", "message"), BROKEN.values(), ids=BROKEN)
def test_an_error_names_the_place_and_quotes_no_line(saved, files, message):
    with pytest.raises(InvalidInput) as caught:
        load_cluster(saved(files))
    assert message in str(caught.value)
    assert SECRET not in str(caught.value)


def test_a_guest_that_only_has_a_file_takes_unknown_room(saved):
    [gap] = load_cluster(saved({VM: DISK, "nodes/c/lxc/200.conf": "cores: 1"})).gaps
    assert (gap.about, gap.hosts, "ct:200" in gap.text) == ("room", ("c",), True)


WORDS = [
    "scsi0",
    "cores",
    "lxc.x",
    "cdrom",
    ":",
    "=",
    ",",
    "size=",
    "8G",
    "[",
    "]",
    "\n",
    " ",
    "-1",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        outcome = parse_guest_file(text, "100.conf").check
    except InvalidInput as error:
        outcome = str(error).partition(":")[0]
    assert outcome in ({}, "100.conf")


def corosync(quorum):
    nodes = "".join(
        f"node {{\nname: {n}\nnodeid: {i}\n}}\n" for n, i in zip("abc", (10, 2, 7), strict=True)
    )
    return {"corosync.conf": f"nodelist {{\n{nodes}}}\nquorum {{\n{quorum}\n}}\n"}


TIES = {
    "off": ("auto_tie_breaker: 0", ""),
    "lowest": ("auto_tie_breaker: 1", "bca"),
    "highest": ("auto_tie_breaker: 1\nauto_tie_breaker_node: highest", "acb"),
    "listed": ("auto_tie_breaker: 1\nauto_tie_breaker_node: 7 10", "ca"),
}


@pytest.mark.parametrize(("quorum", "order"), TIES.values(), ids=TIES)
def test_who_breaks_a_tie(saved, quorum, order):
    assert "".join(load_cluster(saved(corosync(quorum))).quorum.tie_breakers) == order


def test_a_qdevice_that_is_not_connected_is_still_expected(saved, proxmox, pve, cli):
    pve.qdevice = {"State": "Connect failed", "Algorithm": "Fifty-Fifty split"}
    path = saved({VM: DISK, "qdevice.json": pve.qdevice} | corosync("device {\nvotes: 1\n}"))
    for source in (path, proxmox.url):
        quorum = load_cluster(source).quorum
        assert (quorum.extra_votes, quorum.absent_votes) == (0, 1)
        assert cli("resilience", source, "--format", "json").json["status"] == "unsafe"
    assert cli("maintain", proxmox.url, "a").code == 1


def test_the_manuals_commands_save_the_cluster_and_no_key(tmp_path):
    """They run here against a copy of the example, laid out as /etc/pve."""
    tree = shutil.copytree(EXAMPLE, tmp_path / "etc")
    (tree / "ha").mkdir()
    for name in ("rules.cfg", "resources.cfg", "manager_status"):
        (tree / name).rename(tree / "ha" / name)
    for name, line in (
        ("nodes/pve1/pve-ssl.key", SECRET),
        ("ha/fence.cfg", SECRET),
        ("datacenter.cfg", f"http_proxy: http://me:{SECRET}@proxy"),
        ("nodes/pve1/qemu-server/100.conf", f"#{SECRET}\ncipassword: {SECRET}\nsmbios1: {SECRET}"),
        ("nodes/pve1/lxc/200.conf", f"env: {SECRET}\nentrypoint: {SECRET}\nlxc.init.cmd: {SECRET}"),
    ):
        with (tree / name).open("a") as file:
            file.write(f"{line}\n")
    page = (EXAMPLE.parents[1] / "docs/proxmox/tutorial.md").read_text()
    commands = page.partition("```sh\n")[2].partition("```")[0]
    tools = (
        'pvesh() { cat "/etc/pve${2#/cluster}.json"; }; pveversion() { cat /etc/pve/pveversion; }'
    )
    script = f"{tools}\n{commands}".replace("/etc/pve", str(tree))
    subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert load_cluster(tmp_path / "cluster") == load_cluster(EXAMPLE)
    files = [path for path in (tmp_path / "cluster").rglob("*") if path.is_file()]
    assert [path for path in files if SECRET in path.read_text()] == []


@pytest.mark.parametrize(("quorum", "absent"), [("device {\nvotes: 1\n}", 1), ("", 0)])
def test_a_qdevice_whose_daemon_is_stopped_has_an_empty_status(saved, quorum, absent):
    found = load_cluster(saved({VM: DISK, "qdevice.json": {}} | corosync(quorum))).quorum
    assert (found.extra_votes, found.absent_votes) == (0, absent)


@pytest.mark.parametrize("setting", ["net0: bridge=dmz", "cpu: x86-64-v3"])
@pytest.mark.parametrize(("users", "gaps"), [("abc", 0), ("ab", 1)])
def test_a_node_has_what_its_running_guests_use(folder, setting, users, gaps):
    path = folder([*NODES, *STORAGES, *(guest_row(f"vm:{ord(n) + 100}", n) for n in users)])
    for node in users:
        (path / f"nodes/{node}/qemu-server").mkdir(parents=True)
        (path / f"nodes/{node}/qemu-server/{ord(node) + 100}.conf").write_text(DISK + setting)
    assert len(load_cluster(path).gaps) == gaps


QDEVICES = {
    "its vote is needed": (1, {}, "", "unknown"),
    "its vote is not needed": (0, {}, "", "safe"),
    "it is connected": (1, {"qdevice.json": {"State": "Connected"}}, "", "safe"),
    "the site file vouches for it": (1, {}, "quorum: {extra_votes: 1}", "safe"),
}


@pytest.mark.parametrize(("votes", "files", "site", "verdict"), QDEVICES.values(), ids=QDEVICES)
def test_safe_counts_on_no_unseen_qdevice(saved, cli, tmp_path, votes, files, site, verdict):
    path = saved({VM: DISK} | files | corosync(f"device {{\nvotes: {votes}\n}}"))
    (file := tmp_path / "site.yaml").write_text(site or "weigher: static")
    assert cli("convert", path, tmp_path / "copy.yaml").code == 0
    for source in (path, tmp_path / "copy.yaml"):
        answer = cli("resilience", source, "--site", file, "--format", "json").json
        assert answer["status"] == verdict
        assert ("qdevice.json" in str(answer["notes"])) == (verdict == "unknown")
        assert cli("maintain", source, "a", "--site", file).code == (verdict == "unknown")
