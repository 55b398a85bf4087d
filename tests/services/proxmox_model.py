"""The cluster behind the Proxmox stand-in: its nodes, guests, storages and tasks.

It imitates what Proxmox's source does, and has no clock: each read of `/cluster/resources` is one
step, in which every task and the HA manager advance a little.
"""

import itertools
import json
import os
import re
from collections import Counter, defaultdict

from tests.services.proxmox_ha import HaManager

GIB = 1 << 30
KINDS = {"qemu": "vm", "lxc": "ct"}
AUDIT = frozenset(
    {"Sys.Audit", "VM.Audit", "Datastore.Audit", "Mapping.Audit", "Pool.Audit", "SDN.Audit"}
)
# Without news from a node, Proxmox soon forgets its size and those of its guests.
STEPS_TO_FORGET = 30
STEPS_TO_HEAL = 6
_VOLUME_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+|rootfs")


class Refusal(Exception):
    def __init__(self, status, message, errors=None):
        self.status, self.message, self.errors = status, message, errors


def node_row(name, cpu=16, memory=64, **more):
    figures = {"maxcpu": cpu, "maxmem": int(memory * GIB), "cpu": 0.125, "mem": 4 * GIB}
    row = {"id": f"node/{name}", "type": "node", "node": name, "status": "online"}
    return row | figures | {"maxdisk": 20 * GIB, "disk": 5 * GIB} | more


def guest_row(sid, node, cpu=2, memory=4, **more):
    prefix, vmid = sid.split(":")
    kind = "qemu" if prefix == "vm" else "lxc"
    row = {"id": f"{kind}/{vmid}", "type": kind, "vmid": int(vmid), "node": node, "template": 0}
    figures = {"maxcpu": cpu, "maxmem": int(memory * GIB), "cpu": 0.25, "mem": GIB}
    return row | {"status": "running", "maxdisk": 500 * GIB} | figures | more


def storage_row(name, node, shared=1, size=None, used=0, **more):
    """`size` and `used` are in GiB."""
    row = {"id": f"storage/{node}/{name}", "type": "storage", "storage": name, "node": node}
    row |= {"plugintype": "rbd" if shared else "dir", "content": "images,rootdir"}
    figures = {"maxdisk": size * GIB, "disk": used * GIB} if size else {}
    return row | {"shared": shared, "status": "available"} | figures | more


def properties(text):
    """`a,size=1G` as `{"": "a", "size": "1G"}`."""
    parts = (part.partition("=") for part in str(text).split(","))
    return {key if equals else "": value if equals else key for key, equals, value in parts}


class Model(HaManager):
    def __init__(self, version=9):
        self.version = version
        self.nodes, self.guests, self.storages = {}, {}, []
        self.configs, self.snapshots = {}, defaultdict(list)
        # By guest, what replaces parts of the answer of its migration check.
        self.preconditions = {}
        self.mappings, self.replication = defaultdict(list), []
        self.rules, self.groups, self.managed, self.services = [], [], {}, {}
        self.maintenance, self.disarm = set(), None
        # Older HA managers take a move that breaks a node rule, and then undo it.
        self.checks_node_rules = True
        self.options, self.quorate, self.votes, self.qdevice = {}, True, {}, {}
        # What the manager wrote of its nodes before it went idle.
        self.last_node_status = None
        # Each has its own CA, so that tests which run side by side share no acting lock.
        self.name, self.ca_fingerprint = "lab", os.urandom(32).hex(":")
        # By node, its CPU's model and its bridges. By mapping, how many of each type a card holds.
        self.cpus, self.bridges, self.mdev_types = {}, {}, defaultdict(dict)
        # The nodes with a monitor and an OSD, and those whose OSD is still catching up.
        self.ceph_nodes, self.ceph_behind = [], set()
        self.ceph_pool = {"pool_name": "ceph", "size": 3, "min_size": 2}
        self.ceph_pool["crush_rule_name"] = "replicated_rule"
        # Nodes that are listed as online, and whose API does not answer yet.
        self.booting = set()
        self.without_conntrack = set()
        self.privileges = {*AUDIT, "VM.Migrate", "VM.PowerMgmt", "Sys.Console"}
        # By path below `/`, the privileges of the roles given there, each with whether it
        # propagates. They take the place of those from further up. NoAccess has none.
        self.acls = {}
        self.tasks = {}
        # By guest: "fails", "stuck", "dropped", "slow", "bounces", "no-start", "leaves-lock" or
        # "no-shutdown".
        self.fates = {}
        # ("began" | "arrived" | "stopped" | "started" | "crashed" | "recovered", guest), in order.
        self.history = []
        # The judge's notes: guests that were down at any time, nodes that were ever past their
        # memory, and whether Ceph ever had too few copies to serve its disks.
        self.were_down, self.overloaded, self.ceph_stalled = set(), set(), False
        self._workers, self._tried, self._resting = Counter(), {}, {}
        self._steps, self._down_for, self._queued = [], Counter(), set()
        # By guest that HA took from a dead node, where its local disks are.
        self._data_on = {}
        self._pids = itertools.count(4096)

    # Setting a cluster up

    def add_nodes(self, *names, **sizes):
        for name in names:
            self.nodes[name] = node_row(name, **sizes)
            self.storages += [storage_row("ceph", name), storage_row("local", name, shared=0)]

    def add_guest(self, sid, node, *, ha=False, config=None, **fields):
        self.guests[sid] = guest_row(sid, node, **fields)
        self._configure(sid, config or {})
        if ha:
            self._manage(sid, ha if isinstance(ha, dict) else {})

    def add_rule(self, name, kind, **keys):
        self.rules.append({"rule": name, "type": kind, "order": len(self.rules) + 1} | keys)

    def replicate(self, sid, target, **keys):
        number = len(self.jobs(sid))
        job = {"id": f"{sid[3:]}-{number}", "guest": int(sid[3:]), "jobnum": number}
        job |= {"type": "local", "source": self.where(sid), "target": target}
        self.replication.append(job | {"last_sync": 1_800_000_000} | keys)

    def populate(self, nodes=12, guests=5):
        """Nodes pve01 and up. Every other guest is under HA, and every fifth is a container."""
        self.add_nodes(*(f"pve{number:02}" for number in range(1, nodes + 1)))
        for number, node in enumerate(node for node in self.nodes for _ in range(guests)):
            sid = f"{'ct' if number % 5 == 4 else 'vm'}:{100 + number}"
            self.add_guest(sid, node, ha=number % 2 == 0, memory=(4, 8, 2)[number % 3])

    def load(self, folder):
        """Take over a folder of the kind that the reader takes."""
        for row in json.loads((folder / "resources.json").read_text()):
            if row["type"] == "node":
                self.nodes[row["node"]] = row
            elif row["type"] == "storage":
                self.storages.append(row)
            else:
                self.guests[sid := f"{KINDS[row['type']]}:{row['vmid']}"] = row
                self._configure(sid, {})
        for path in folder.glob("nodes/*/*/*.conf"):
            sid = f"{'ct' if path.parent.name == 'lxc' else 'vm'}:{path.stem}"
            self.configs[sid] = dict(line.split(": ") for line in path.read_text().splitlines())
        for kind, name, keys in _sections(folder / "rules.cfg"):
            self.add_rule(name, kind, **keys)
        for kind, name, keys in _sections(folder / "resources.cfg"):
            self._manage(f"{kind}:{name}", keys)
        self.options = {"crs": {"ha": "static"}}

    def _configure(self, sid, config):
        row = self.guests[sid]
        disk = f"ceph:vm-{row['vmid']}-disk-0,size=32G"
        usual = {"scsi0": disk, "ide2": "none,media=cdrom", "net0": "virtio,bridge=vmbr0"}
        if row["type"] == "lxc":
            limited = row["maxcpu"] < 16
            usual = {"rootfs": disk} | ({"cores": row["maxcpu"]} if limited else {})
        self.configs[sid] = usual | config

    def _manage(self, sid, keys):
        state = "started" if self.is_running(sid) else "stopped"
        self.managed[sid] = {"state": state} | keys
        self.services[sid] = {"node": self.where(sid), "state": state}

    # What an operator, a backup or a power cut does

    def set_maintenance(self, node, on=True):
        (self.maintenance.add if on else self.maintenance.discard)(node)

    def power_off(self, node):
        self.nodes[node]["status"] = "offline"
        for sid in self.running_on(node):
            self.halt(sid)
            self.history.append(("crashed", sid))
        if node in self.ceph_nodes:
            self.ceph_behind.add(node)
            copies = self.ceph_pool["size"] - len(self.ceph_behind)
            self.ceph_stalled |= copies < self.ceph_pool["min_size"]
        if not self.has_quorum():  # a node with running HA guests then resets itself
            for other in {self.where(sid) for sid in self.services if self.is_running(sid)}:
                if self.is_up(other):
                    self.reboot(other)

    def power_on(self, node, looks=0):
        """Corosync is back first, and the node's API `looks` later."""
        self.nodes[node]["status"] = "online"
        del self._down_for[node]
        if looks:
            self.booting.add(node)
            self._after(looks, self.booting.discard, node)
        self._after(looks + STEPS_TO_HEAL, self._heal, node)

    def _heal(self, node):
        if self.is_up(node):
            self.ceph_behind.discard(node)

    def halt(self, sid):
        if self.is_running(sid):
            self.guests[sid]["status"] = "stopped"
            self.were_down.add(sid)

    def boot(self, sid):
        """Start a guest if its node has what it needs. Nothing looks at free memory."""
        node = self.where(sid)
        home = self._data_on.get(sid, node)
        copied = node == home or any(job["target"] == node for job in self.jobs(sid))
        local = [v for v, _ in self.volumes(sid) if not self.is_shared(v) and v[0] != "/"]
        if (local and not copied) or any(self._start_faults(sid, node)):
            return False
        if node != home:
            self._carry_disks(sid, home, node, {})
        self.guests[sid]["status"] = "running"
        self._weigh(node)
        return True

    def _weigh(self, node):
        held = sum(self.guests[sid].get("maxmem", 0) for sid in self.running_on(node))
        if held > self.nodes[node].get("maxmem", held):
            self.overloaded.add(node)

    def _start_faults(self, sid, node):
        cpu = self.configs[sid].get("cpu", "")
        if ("x86-64-v3" in cpu and "avx2" not in self.flags_of(node)) or (
            "Skylake" in cpu and "AMD" in self.cpu_of(node)
        ):
            yield "kvm: Host doesn't support requested features"
        for key, text in self.configs[sid].items():
            bridge = key.startswith("net") and properties(text).get("bridge")
            if bridge and bridge not in self.bridges_of(node):
                yield f"bridge '{bridge}' does not exist"
        for kind, given in self.devices(sid):
            if self.free_devices(node, kind, given["mapping"], given.get("mdev")) < 1:
                yield f"could not find a free device for mapping '{given['mapping']}'"
        for volume, _ in self.volumes(sid):
            if self.is_shared(volume) and not self.storage(volume.partition(":")[0], node):
                yield f"storage of '{volume}' is not available on node '{node}'"

    def reboot(self, node, looks=3):
        self.power_off(node)
        self._after(looks, self.power_on, node, 2)

    def lock(self, sid, name="backup", looks=None):
        self.guests[sid]["lock"] = name
        if looks is not None:
            self._after(looks, self.unlock, sid)

    def restart_lrm(self, sid, looks):
        """While its node's HA service restarts, as in an upgrade, the manager freezes a guest."""
        service = self.services[sid]
        self._after(looks, service.update, {"state": service["state"]})
        service["state"] = "freeze"

    def unlock(self, sid):
        self.guests[sid].pop("lock", None)

    # Questions

    def where(self, sid):
        return self.guests[sid]["node"]

    def is_running(self, sid):
        return self.guests[sid]["status"] != "stopped"

    def is_up(self, node):
        return self.nodes[node]["status"] == "online"

    def has_quorum(self):
        votes = {node: self.votes.get(node, 1) for node in self.nodes}
        present = sum(count for node, count in votes.items() if self.is_up(node))
        expected = len(votes) - 1 if self.qdevice.get("Algorithm") == "LMS" else bool(self.qdevice)
        extra = expected * (self.qdevice.get("State") == "Connected")
        return self.quorate and 2 * (present + extra) > sum(votes.values()) + expected

    def is_forgotten(self, node):
        return self._down_for[node] >= STEPS_TO_FORGET

    def privileges_on(self, path):
        if path in self.acls:
            return self.acls[path]
        above = self.acls.get(path.rpartition("/")[0])
        if above is not None and all(above.values()):
            return above
        return dict.fromkeys(self.privileges, 1)

    def jobs(self, sid):
        return [job for job in self.replication if job["guest"] == int(sid[3:])]

    def storage(self, name, node=None):
        rows = (row for row in self.storages if row["storage"] == name)
        return next((row for row in rows if node in (None, row["node"])), None)

    def volumes(self, sid):
        """Each volume's id, with its properties and its `key`."""
        for key, text in self.configs[sid].items():
            given = properties(text) | {"key": key}
            volume = given.get("") or given.get("file") or given.get("volume")
            if _VOLUME_KEY.fullmatch(key) and volume != "none":
                yield volume, given

    def is_shared(self, volume):
        return (self.storage(volume.partition(":")[0]) or {}).get("shared")

    def bridges_of(self, node):
        return self.bridges.get(node, ["vmbr0"])

    def cpu_of(self, node):
        return self.cpus.get(node, "Intel(R) Xeon(R) Silver 4210")

    def flags_of(self, node):
        return "fpu sse4_2 aes" + " avx avx2" * ("Celeron" not in self.cpu_of(node))

    def running_on(self, node):
        return [sid for sid in self.guests if self.where(sid) == node and self.is_running(sid)]

    def devices(self, sid):
        """The kind and the properties of each mapped device."""
        for key, text in self.configs[sid].items():
            kind = {"hostpci": "pci", "usb": "usb"}.get(key.rstrip("0123456789"))
            if kind and "mapping" in (given := properties(text)):
                yield kind, given

    def mapping(self, kind, name):
        return next((row for row in self.mappings[kind] if row["id"] == name), {"map": []})

    def free_devices(self, node, kind, name, mdev=None):
        """A card serves mediated devices of one type at a time."""
        entries = [e for e in self.mapping(kind, name)["map"] if properties(e).get("node") == node]
        taken = [
            given.get("mdev")
            for sid in self.running_on(node)
            for each, given in self.devices(sid)
            if (each, given["mapping"]) == (kind, name)
        ]
        if mdev and len(entries) == 1 and set(taken) - {mdev}:
            return 0
        return len(entries) * (self.mdev_types[name].get(mdev, 0) if mdev else 1) - len(taken)

    def osds_down(self):
        return [node for node in self.ceph_nodes if not self.is_up(node)]

    # Tasks

    def step(self):
        running, self._steps = self._steps, []
        self._steps = [steps for steps in running if next(steps, False) is None] + self._steps
        self._down_for.update(node for node in self.nodes if not self.is_up(node))
        if not self.disarm and self.has_quorum():
            for sid in sorted(self.services.keys() & self.guests.keys()):
                self._ha_round(sid)

    def _after(self, looks, action, *arguments):
        def steps():
            yield from [None] * looks
            action(*arguments)

        self._steps.append(steps())

    def task(self, sid, kind, *log, outcome=None):
        upid = f"UPID:{self.where(sid)}:{next(self._pids):08X}:0:0:{kind}:{sid[3:]}:ops@pve!sched:"
        task = self.tasks[upid] = {"upid": upid, "type": kind, "id": sid[3:], "log": list(log)}
        if outcome:
            _end(task, outcome)
        return task

    def start_power(self, sid, on):
        """Start or shut down a guest. Under HA the task only files a request."""
        word = "start" if on else "shutdown"
        if self.under_ha(sid):
            task = self.task(sid, "hastart" if on else "hastop", outcome="OK")
            self.managed[sid]["state"] = "started" if on else "stopped"
            self.services[sid]["state"] = "request_start" if on else "request_stop"
        else:
            task = self.task(sid, f"{'qm' if sid[:2] == 'vm' else 'vz'}{word}")
        self._after(2, self._finish_power, sid, on, task)
        return task

    def _finish_power(self, sid, on, task):
        doomed = self.fates.get(sid) == ("no-start" if on else "no-shutdown")
        if doomed or (on and not self.is_running(sid) and not self.boot(sid)):
            outcome, state = "start failed" if on else "powerdown failed - got timeout", "error"
        else:
            if not on:
                self.halt(sid)
            outcome, state = "OK", "started" if on else "stopped"
            self.history.append((state, sid))
        if self.under_ha(sid):
            self.services[sid]["state"] = state
        else:
            _end(task, outcome)

    def migration_task(self, sid):
        return self.task(sid, "qmigrate" if sid[:2] == "vm" else "vzmigrate")

    def start_migration(self, sid, target, with_disks=True, renames=()):
        task = self.migration_task(sid)
        steps = self._migration(sid, target, task, with_disks, dict(renames))
        if next(steps, False) is None:
            self._steps.append(steps)
        return task

    def _migration(self, sid, target, task, with_disks, renames):
        row, fate, source = self.guests[sid], self.fates.get(sid), self.where(sid)
        task["log"].append(f"starting migration of {sid[:2].upper()} {sid[3:]} to node '{target}'")
        if faults := list(self._migration_faults(sid, target, with_disks, renames)):
            task["log"] += [*faults, "ERROR: Problem found while scanning volumes - check log"]
            task["log"].append("ERROR: migration aborted (duration 00:00:01): check log")
            _end(task, "migration aborted")
            return
        self.history.append(("began", sid))
        row["lock"] = "migrate"
        yield from [None] * (12 if fate == "slow" else 2)
        while self.fates.get(sid) == "stuck":
            yield
        outcome = "WARNINGS: 1" if fate == "slow" else "OK"
        live = sid[:2] == "vm" and self.is_running(sid)
        if live and (faults := list(self._live_faults(sid, target))):
            task["log"] += [*faults, "ERROR: online migrate failure - aborting"]
            outcome = "migration problems"
        elif fate in ("fails", "leaves-lock"):
            task["log"] += [f"migration active, transferred {n} MiB" for n in range(600)]
            task["log"].append(f"[{target}] kvm: cannot set up guest memory 'pc.ram'")
            task["log"].append("ERROR: online migrate failure - target ran out of memory")
            outcome = "migration problems"
        else:
            restarts = not live and self.is_running(sid)
            cannot_start = restarts and any(self._start_faults(sid, target))
            row["node"] = target
            self._carry_disks(sid, source, target, renames)
            self._weigh(target)
            if restarts:
                self.were_down.add(sid)
            yield
            self.history.append(("arrived", sid))
            if (
                fate == "no-start"
                or cannot_start
                or (self.is_running(sid) and self._needs_its_node(sid))
            ):
                self.halt(sid)
                outcome = "startup for container failed"
        _end(task, outcome)
        if fate != "leaves-lock":
            del row["lock"]

    def _live_faults(self, sid, target):
        """What shows only once QEMU starts on the target."""
        yield from self._start_faults(sid, target)
        cpu = properties(self.configs[sid].get("cpu", ""))
        unlike = self.cpu_of(target) != self.cpu_of(self.where(sid))
        if unlike and {cpu.get(""), cpu.get("cputype")} & {"host", "max"}:
            yield "kvm: error: failed to set MSR"

    def _migration_faults(self, sid, target, with_disks, renames):
        live = sid[:2] == "vm" and self.is_running(sid)
        replicated = any(job["target"] == target for job in self.jobs(sid))
        if lock := self.guests[sid].get("lock"):
            yield f"ERROR: guest is locked ({lock})"
        if not self.is_up(target):
            yield "Can't connect to destination address using public key"
        if any(job["target"] == target and job.get("fail_count", 0) > 9 for job in self.jobs(sid)):
            yield "ERROR: replication failed"
        for kind, given in self.devices(sid):
            mapping = self.mapping(kind, given["mapping"])
            if all(properties(entry).get("node") != target for entry in mapping["map"]):
                yield f"can't migrate to '{target}': missing mapped devices {given['mapping']}"
            elif live and not mapping.get("live-migration-capable"):
                yield f"can't live migrate running VM with the mapped device {given['mapping']}"
        for key, text in self.configs[sid].items() if live else ():
            if key.startswith(("hostpci", "usb")) and "mapping" not in text and text != "spice":
                yield f"can't migrate VM which uses local devices: {key}"
        for volume, given in self.volumes(sid):
            name = volume.partition(":")[0]
            if self.is_shared(volume) and not self.storage(name, target):
                yield f"storage '{name}' is not available on node '{target}'"
            if self.is_shared(volume) or (volume[0] == "/" and given.get("shared") == "1"):
                continue
            mirrored = live and not re.search("unused|tpmstate|cloudinit", given["key"] + volume)
            storage = self.storage(renames.get(name, name), target) or {}
            keeps = storage.get("plugintype") == "zfspool" or (
                sid[:2] == "vm" and volume.endswith(".qcow2")
            )
            if not storage:
                cause = "local file/device"
            elif {"vm": "images", "ct": "rootdir"}[sid[:2]] not in storage["content"]:
                cause = f"its content type is not available on storage '{storage['storage']}'"
            elif not mirrored and not _streams(self.storage(name), volume) & _streams(
                storage, volume
            ):
                cause = "no matching import/export format found"
            elif "cloudinit" in volume:
                continue
            elif re.search(r"base(vol)?-\d+-[^/]+/", volume):
                cause = "it's a linked clone"
            elif self.snapshots[sid] and (not keeps or (live and not replicated)):
                cause = "a snapshot exists that cannot be copied"
            elif live and not with_disks:
                cause = "the with-local-disks option is missing"
            else:
                continue
            yield f"can't migrate local disk '{volume}': {cause}"

    def _needs_its_node(self, sid):
        """What no check looks at, and yet keeps a guest from starting elsewhere."""
        config = self.configs[sid]
        mounts = [value for key, value in config.get("lxc", ()) if key == "lxc.mount.entry"]
        return config.get("hookscript", "").startswith("local:") or "/dev/dri" in str(mounts)

    def _carry_disks(self, sid, source, target, renames):
        replicated = False
        self._data_on.pop(sid, None)
        for job in self.jobs(sid):
            job["source"] = target
            if job["target"] == target:
                job["target"], replicated = source, True
        for volume, given in () if replicated else list(self.volumes(sid)):
            old, config = volume.partition(":")[0], self.configs[sid]
            new = renames.get(old, old)
            config[given["key"]] = config[given["key"]].replace(f"{old}:", f"{new}:", 1)
            for name, node, sign in ((old, source, -1), (new, target, 1)):
                row = self.storage(name, node) or {}
                if "disk" in row and not row["shared"] and given.get("size", "").endswith("G"):
                    row["disk"] = max(0, row["disk"] + sign * int(given["size"][:-1]) * GIB)


def _streams(storage, volume):
    """The formats in which a storage sends and takes this volume, in an offline copy."""
    if storage["plugintype"] == "zfspool":
        return {"zfs"}
    own = "qcow2" if volume.endswith(".qcow2") else "tar" if "subvol" in volume else "raw"
    return {own} & {"dir": {"raw", "tar", "qcow2"}, "btrfs": {"raw", "tar"}}.get(
        storage["plugintype"], {"raw"}
    )


def _end(task, outcome):
    task["exitstatus"] = outcome
    good = outcome.startswith(("OK", "WARNINGS"))
    task["log"].append(f"TASK {outcome}" if good else f"TASK ERROR: {outcome}")


def _sections(path):
    for block in path.read_text().strip().split("\n\n"):
        header, *lines = block.split("\n")
        yield *header.split(": "), dict(line.strip().split(" ", 1) for line in lines)
