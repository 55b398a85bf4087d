"""The cluster behind the Proxmox stand-in: its nodes, guests, tasks and HA manager.

It imitates what Proxmox's source does, and has no clock: each read of `/cluster/resources` is one
step, in which every task and the HA manager advance a little.
"""

import itertools
import json
import re
from collections import Counter, defaultdict

GIB = 1 << 30
KINDS = {"qemu": "vm", "lxc": "ct"}
AUDIT = frozenset({"Sys.Audit", "VM.Audit", "Datastore.Audit", "Mapping.Audit", "Pool.Audit"})
STEPS_TO_FENCE = 8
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


class Model:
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
        self._steps, self._down_for, self._queued = [], Counter(), set()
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
        for kind, name, keys in _sections(folder / "rules.cfg"):
            self.add_rule(name, kind, **keys)
        for kind, name, keys in _sections(folder / "resources.cfg"):
            self._manage(f"{kind}:{name}", keys)
        self.options = {"crs": {"ha": "static"}}

    def _configure(self, sid, config):
        row = self.guests[sid]
        disk = f"ceph:vm-{row['vmid']}-disk-0,size=32G"
        usual = {"scsi0": disk, "ide2": "none,media=cdrom", "net0": "virtio=BC:24:11:00:00:01"}
        if row["type"] == "lxc":
            limited = row["maxcpu"] < 16
            usual = {"rootfs": disk} | ({"cores": row["maxcpu"]} if limited else {})
        self.configs[sid] = usual | config

    def _manage(self, sid, keys):
        self.managed[sid] = keys
        state = "started" if self.is_running(sid) else "stopped"
        self.services[sid] = {"node": self.where(sid), "state": state}

    # What an operator, a backup or a power cut does

    def set_maintenance(self, node, on=True):
        (self.maintenance.add if on else self.maintenance.discard)(node)

    def power_off(self, node):
        self.nodes[node]["status"] = "offline"
        for sid in self.guests:
            if self.where(sid) == node and self.is_running(sid):
                self.guests[sid]["status"] = "stopped"
                self.history.append(("crashed", sid))

    def power_on(self, node):
        self.nodes[node]["status"] = "online"
        del self._down_for[node]

    def reboot(self, node, looks=3):
        self.power_off(node)
        self._after(looks, self.power_on, node)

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
        extra = self.qdevice.get("State") == "Connected"
        return self.quorate and 2 * (present + extra) > sum(votes.values()) + bool(self.qdevice)

    def privileges_on(self, path):
        if path in self.acls:
            return self.acls[path]
        above = self.acls.get(path.rpartition("/")[0])
        if above is not None and all(above.values()):
            return above
        return dict.fromkeys(self.privileges, 1)

    def under_ha(self, sid):
        return sid in self.services and self.disarm != "ignore"

    def ha_node_state(self, node):
        if node in self.maintenance:
            return "maintenance"
        return self.nodes[node].get("hastate", "online" if self.is_up(node) else "unknown")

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

    def ha_blockers(self, sid, target):
        """What the HA manager holds against a requested move."""
        allowed, best = self._ha_nodes(sid)
        found = []
        kept_to = best if self._fails_back(sid) else allowed
        if self.checks_node_rules and self.version == 9 and target not in kept_to:
            found.append({"sid": sid, "cause": "node-affinity"})
        in_the_way = (each for each in self._partners(sid, "negative") if self._at(each) == target)
        return found + [{"sid": each, "cause": "resource-affinity"} for each in in_the_way]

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
            self.services[sid]["state"] = "request_start" if on else "request_stop"
        else:
            task = self.task(sid, f"{'qm' if sid[:2] == 'vm' else 'vz'}{word}")
        self._after(2, self._finish_power, sid, on, task)
        return task

    def _finish_power(self, sid, on, task):
        if self.fates.get(sid) == ("no-start" if on else "no-shutdown"):
            outcome, state = "start failed" if on else "powerdown failed - got timeout", "error"
        else:
            self.guests[sid]["status"] = "running" if on else "stopped"
            outcome, state = "OK", "started" if on else "stopped"
            self.history.append((state, sid))
        if self.under_ha(sid):
            self.services[sid]["state"] = state
        else:
            _end(task, outcome)

    def start_migration(self, sid, target, with_disks=True, renames=()):
        task = self.task(sid, "qmigrate" if sid[:2] == "vm" else "vzmigrate")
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
        if fate in ("fails", "leaves-lock"):
            task["log"] += [f"migration active, transferred {n} MiB" for n in range(600)]
            task["log"].append(f"[{target}] kvm: cannot set up guest memory 'pc.ram'")
            task["log"].append("ERROR: online migrate failure - target ran out of memory")
            outcome = "migration problems"
        else:
            row["node"] = target
            self._carry_disks(sid, source, target, renames)
            yield
            self.history.append(("arrived", sid))
            if fate == "no-start" or (self.is_running(sid) and self._needs_its_node(sid)):
                row["status"], outcome = "stopped", "startup for container failed"
        _end(task, outcome)
        if fate != "leaves-lock":
            del row["lock"]

    def _migration_faults(self, sid, target, with_disks, renames):
        live = sid[:2] == "vm" and self.is_running(sid)
        replicated = any(job["target"] == target for job in self.jobs(sid))
        if lock := self.guests[sid].get("lock"):
            yield f"ERROR: guest is locked ({lock})"
        for volume, given in self.volumes(sid):
            if self.is_shared(volume) or (volume[0] == "/" and given.get("shared") == "1"):
                continue
            name = volume.partition(":")[0]
            storage = self.storage(renames.get(name, name), target) or {}
            keeps = storage.get("plugintype") == "zfspool" or (
                sid[:2] == "vm" and volume.endswith(".qcow2")
            )
            if not storage:
                cause = "local file/device"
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

    # The HA manager

    def request_ha(self, sid, target, command="migrate"):
        """The manager acts in a later round, and takes positive-affinity partners along."""
        for each in sorted({sid, *self._partners(sid, "positive")}):
            self._queued.add(each)
            self._steps.append(self._ha_move(each, target, command))

    def _ha_move(self, sid, target, command):
        service, fate = self.services[sid], self.fates.get(sid)
        yield from [None] * (6 if fate == "slow" else 1)
        self._queued.discard(sid)
        if fate == "dropped" or service["node"] == target or "target" in service or self.disarm:
            return
        for node in [target, service["node"]] if fate == "bounces" else [target]:
            yield from self._ha_migration(sid, node, command)

    def _ha_migration(self, sid, target, command):
        service = self.services[sid]
        resting = service["state"]
        service.update(state=command, target=target)
        yield from self._migration(sid, target, self.task(sid, "qmigrate"), True, {})
        yield
        del service["target"]
        failed = resting == "started" and not self.is_running(sid)
        service.update(state="error" if failed else resting, node=self.where(sid))

    def _ha_round(self, sid):
        """Recover it from a dead node, or move it off one in maintenance, or bring it back."""
        service, node = self.services[sid], self.where(sid)
        if service["state"] != "started" or sid in self._queued:
            return
        target = self._ha_choice(sid)
        if not self.is_up(node):
            if target and self._down_for[node] >= STEPS_TO_FENCE:
                service["node"] = target
                self.guests[sid].update(node=target, status="running")
                self.history.append(("recovered", sid))
        elif not self.is_running(sid) and self.fates.get(sid) != "no-start":
            self.guests[sid]["status"] = "running"
        elif target not in (None, node):
            if node in self.maintenance:
                service.setdefault("maintenance_node", node)
            elif service.get("maintenance_node") == target:
                del service["maintenance_node"]
            steps = self._ha_migration(sid, target, "migrate" if sid[:2] == "vm" else "relocate")
            next(steps)
            self._steps.append(steps)

    def _ha_choice(self, sid):
        node, (allowed, best) = self.where(sid), self._ha_nodes(sid)
        if node in allowed and not self._fails_back(sid):
            return node
        best -= {self._at(each) for each in self._partners(sid, "negative")}
        home = self.services[sid].get("maintenance_node")
        beside = (self._at(each) for each in self._partners(sid, "positive"))
        if wished := [each for each in (home, node, *beside) if each in best]:
            return wished[0]
        load = Counter()
        for each, row in self.guests.items():
            load[self._at(each)] += row["maxmem"]
        return min(sorted(best), key=load.__getitem__, default=None)

    def _ha_nodes(self, sid):
        """The online nodes that its node rule allows, and those of highest priority among them."""
        online = [n for n in self.nodes if self.is_up(n) and self.ha_node_state(n) == "online"]
        ranks = dict.fromkeys(online, -1)
        for rule in self._rules_of(sid, "node-affinity"):
            named = dict([*entry.split(":"), 0][:2] for entry in rule["nodes"].split(","))
            if rule.get("affinity") == "negative":
                named = {node: 0 for node in self.nodes if node not in named}
            listed = {node: int(rank) for node, rank in named.items() if node in online}
            ranks = listed if int(rule.get("strict", 0)) else ranks | listed
        return set(ranks), {node for node, rank in ranks.items() if rank == max(ranks.values())}

    def _rules_of(self, sid, kind):
        rules = (rule for rule in self.rules if rule["type"] == kind and "errors" not in rule)
        return [rule for rule in rules if sid in rule["resources"].split(",")]

    def _partners(self, sid, affinity):
        rules = [r for r in self._rules_of(sid, "resource-affinity") if r["affinity"] == affinity]
        named = {each for rule in rules for each in rule["resources"].split(",")}
        return sorted(named & self.services.keys() - {sid})

    def _fails_back(self, sid):
        return int(self.managed[sid].get("failback", 1))

    def _at(self, sid):
        return self.services.get(sid, {}).get("target") or self.where(sid)


def _end(task, outcome):
    task["exitstatus"] = outcome
    good = outcome.startswith(("OK", "WARNINGS"))
    task["log"].append(f"TASK {outcome}" if good else f"TASK ERROR: {outcome}")


def _sections(path):
    for block in path.read_text().strip().split("\n\n"):
        header, *lines = block.split("\n")
        yield *header.split(": "), dict(line.strip().split(" ", 1) for line in lines)
