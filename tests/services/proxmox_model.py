"""What the Proxmox stand-in knows and does, written from the API's documented behaviour.

It has no clock. Each look at the list of guests lets every migration take one step.
"""

import itertools
import json
import re
from collections import defaultdict

GIB = 1 << 30
KINDS = {"qemu": "vm", "lxc": "ct"}
NODE_FIGURES = ("cpu", "maxcpu", "mem", "maxmem", "disk", "maxdisk", "uptime")
MIGRATE_PARAMETERS = {
    "qemu": {"target", "online", "with-local-disks", "targetstorage", "bwlimit"},
    "lxc": {"target", "restart", "timeout", "target-storage", "bwlimit"},
}
AUDIT = frozenset({"Sys.Audit", "VM.Audit", "Datastore.Audit", "Mapping.Audit"})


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


def storage_row(name, node, shared=1, **more):
    row = {"id": f"storage/{node}/{name}", "type": "storage", "storage": name, "node": node}
    return row | {"shared": shared, "status": "available"} | more


class Model:
    def __init__(self, version=9):
        self.version = version
        self.nodes, self.guests, self.storages = {}, {}, []
        self.configs, self.preconditions = {}, {}
        self.mappings = defaultdict(list)
        self.rules, self.groups, self.managed, self.services = [], [], {}, {}
        self.options, self.quorate = {}, "1"
        self.privileges = {*AUDIT, "VM.Migrate", "Sys.Console"}
        self.tasks = {}
        # By guest: "fails", "stuck", "dropped", "slow", "bounces", "no-start" or "leaves-lock".
        self.fates = {}
        # ("began" | "arrived", guest), in order.
        self.history = []
        self._steps = []
        self._pids = itertools.count(4096)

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

    def where(self, sid):
        return self.guests[sid]["node"]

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
        state = "started" if self.guests[sid]["status"] == "running" else "stopped"
        self.services[sid] = {"node": self.where(sid), "state": state}

    def answer(self, method, path, params):
        for pattern, handler, privilege, allowed in _ROUTES:
            if found := re.fullmatch(pattern, f"{method} {path}"):
                if privilege and privilege not in self.privileges:
                    raise Refusal(403, f"Permission check failed (/, {privilege})")
                if allowed is not None:
                    _verify(params, allowed)
                return handler(self, *found.groups(), **params)
        raise Refusal(501, f"Method '{method} {path}' not implemented")

    def _resources(self, type=None):
        if type == "vm":
            self._steps = [steps for steps in self._steps if next(steps, False) is None]
        guests = [
            row | ({"hastate": self.services[sid]["state"]} if sid in self.services else {})
            for sid, row in self.guests.items()
            if "VM.Audit" in self.privileges
        ]
        if type == "vm":
            return guests
        hidden = () if "Sys.Audit" in self.privileges else NODE_FIGURES
        nodes = [{k: v for k, v in row.items() if k not in hidden} for row in self.nodes.values()]
        return guests + nodes + (self.storages if "Datastore.Audit" in self.privileges else [])

    def _ha(self, what):
        if what == "rules" and self.version == 8:
            raise Refusal(501, "Method 'GET /cluster/ha/rules' not implemented")
        if what == "groups" and self.version == 9 and not self.groups:
            raise Refusal(500, "cannot index groups: ha groups have been migrated to rules")
        resources = [{"sid": sid, "type": sid[:2]} | keys for sid, keys in self.managed.items()]
        rows = {"rules": self.rules, "groups": self.groups, "resources": resources}[what]
        return [row | {"digest": "0" * 40} for row in rows]

    def _status(self):
        status = {"node_status": {}}
        if self.services:
            nodes = {name: row.get("hastate", row["status"]) for name, row in self.nodes.items()}
            status = {"node_status": nodes, "service_status": self.services}
        return {"manager_status": status, "quorum": {"quorate": self.quorate}}

    def _find(self, node, kind, vmid):
        if self.nodes[node]["status"] != "online":
            raise Refusal(595, "No route to host")
        sid = f"{KINDS[kind]}:{vmid}"
        if sid not in self.guests or self.where(sid) != node:
            raise Refusal(
                500, f"Configuration file 'nodes/{node}/{kind}/{vmid}.conf' does not exist"
            )
        return sid

    def _config(self, *guest, current=None):
        return self.configs[self._find(*guest)]

    def _current(self, *guest):
        return {"status": self.guests[self._find(*guest)]["status"]}

    def _check(self, node, vmid):
        sid = self._find(node, "qemu", vmid)
        if lock := self.guests[sid].get("lock"):
            raise Refusal(500, f"VM is locked ({lock})")
        clear = {"running": 1, "local_disks": [], "local_resources": [], "not_allowed_nodes": {}}
        return clear | self.preconditions.get(sid, {})

    def _migrate(self, node, kind, vmid, /, **params):
        newer = {"with-conntrack-state"} if (self.version, kind) == (9, "qemu") else set()
        _verify(params, MIGRATE_PARAMETERS[kind] | newer)
        sid, target = self._find(node, kind, vmid), params["target"]
        if target == node:
            raise Refusal(
                400, "Parameter verification failed.", {"target": "target is local node."}
            )
        if lock := self.guests[sid].get("lock"):
            raise Refusal(500, f"guest is locked ({lock})")
        needed = "online" if kind == "qemu" else "restart"
        if self.guests[sid]["status"] == "running" and params.get(needed) != "1":
            raise Refusal(500, f"can't migrate a running guest without --{needed}")
        if sid in self.services:
            self.request_ha(sid, target)
            task = self._task(sid, "hamigrate")
            task["exitstatus"] = "OK"
            return task["upid"]
        return self.start_migration(sid, target)["upid"]

    def _relocate(self, sid, node):
        self.request_ha(sid, node, "relocate")
        return {"sid": sid, "requested-node": node} if self.version == 9 else None

    def _task(self, sid, kind):
        upid = f"UPID:{self.where(sid)}:{next(self._pids):08X}:0:0:{kind}:{sid[3:]}:ops@pve!sched:"
        self.tasks[upid] = {"upid": upid, "type": kind, "id": sid[3:], "log": []}
        return self.tasks[upid]

    def _active(self, source, vmid):
        running = (t for t in self.tasks.values() if t["id"] == vmid and "exitstatus" not in t)
        return [{key: task[key] for key in ("upid", "type", "id")} for task in running]

    def _task_status(self, upid):
        if outcome := self.tasks[upid].get("exitstatus"):
            return {"status": "stopped", "exitstatus": outcome}
        return {"status": "running"}

    def _task_log(self, upid, limit=50):
        lines = self.tasks[upid]["log"][: int(limit)]
        return [{"n": number, "t": line} for number, line in enumerate(lines, 1)]

    def start_migration(self, sid, target):
        task = self._task(sid, "qmigrate" if sid[:2] == "vm" else "vzmigrate")
        steps = self._migration(sid, target, task)
        next(steps)
        self._steps.append(steps)
        return task

    def _migration(self, sid, target, task):
        row, fate = self.guests[sid], self.fates.get(sid)
        self.history.append(("began", sid))
        row["lock"] = "migrate"
        task["log"].append(f"starting migration of {sid[:2].upper()} {sid[3:]} to node '{target}'")
        yield from [None] * (12 if fate == "slow" else 2)
        while self.fates.get(sid) == "stuck":
            yield
        if fate in ("fails", "leaves-lock"):
            task["log"].append("ERROR: online migrate failure - target ran out of memory")
            task["exitstatus"] = "migration problems"
        else:
            row["node"] = target
            yield
            self.history.append(("arrived", sid))
            task["exitstatus"] = "WARNINGS: 1" if fate == "slow" else "OK"
        if fate == "no-start":
            row["status"], task["exitstatus"] = "stopped", "startup for container failed"
        if fate != "leaves-lock":
            del row["lock"]

    def request_ha(self, sid, target, command="migrate"):
        """The manager acts in a later round, and takes positive-affinity partners along."""
        movers = {sid}
        for rule in self.rules:
            if rule.get("affinity") == "positive" and sid in rule["resources"].split(","):
                movers.update(rule["resources"].split(","))
        self._steps += [self._ha_move(each, target, command) for each in sorted(movers)]

    def _ha_move(self, sid, target, command):
        service, fate = self.services[sid], self.fates.get(sid)
        yield from [None] * (6 if fate == "slow" else 1)
        if fate == "dropped" or service["node"] == target or "target" in service:
            return
        for node in [target, service["node"]] if fate == "bounces" else [target]:
            resting = service["state"]
            service.update(state=command, target=node)
            yield from self._migration(sid, node, self._task(sid, "qmigrate"))
            yield
            del service["target"]
            service.update(state="error" if fate == "no-start" else resting, node=self.where(sid))


def _verify(params, allowed):
    if unknown := params.keys() - allowed:
        faults = dict.fromkeys(unknown, "property is not defined in schema")
        raise Refusal(400, "Parameter verification failed.", faults)


def _sections(path):
    for block in path.read_text().strip().split("\n\n"):
        header, *lines = block.split("\n")
        yield *header.split(": "), dict(line.strip().split(" ", 1) for line in lines)


_GUEST = r"/nodes/([^/]+)/(qemu|lxc)/(\d+)"
_ROUTES = [
    ("GET /cluster/resources", Model._resources, None, {"type"}),
    ("GET /cluster/ha/(rules|groups|resources)", Model._ha, "Sys.Audit", set()),
    ("GET /cluster/ha/status/manager_status", Model._status, "Sys.Audit", set()),
    ("GET /cluster/options", lambda model: model.options, "Sys.Audit", set()),
    (
        "GET /cluster/mapping/(pci|usb|dir)",
        lambda m, kind: m.mappings[kind],
        "Mapping.Audit",
        set(),
    ),
    (f"GET {_GUEST}/config", Model._config, "VM.Audit", {"current"}),
    (f"GET {_GUEST}/status/current", Model._current, "VM.Audit", set()),
    (r"GET /nodes/([^/]+)/qemu/(\d+)/migrate", Model._check, "VM.Migrate", set()),
    (f"POST {_GUEST}/migrate", Model._migrate, "VM.Migrate", None),
    ("POST /cluster/ha/resources/([^/]+)/relocate", Model._relocate, "Sys.Console", {"node"}),
    ("GET /nodes/[^/]+/tasks", Model._active, None, {"source", "vmid"}),
    ("GET /nodes/[^/]+/tasks/([^/]+)/status", Model._task_status, None, set()),
    ("GET /nodes/[^/]+/tasks/([^/]+)/log", Model._task_log, None, {"limit"}),
]
