"""The stand-in's API: each path with its privilege, its parameters and its answer."""

import re

from tests.services.proxmox_model import GIB, KINDS, Refusal, properties

_GUEST = r"/nodes/([^/]+)/(qemu|lxc)/(\d+)"
_USE = ("cpu", "mem", "disk", "uptime")
_SIZES = ("maxcpu", "maxmem", "maxdisk")
_MIGRATE_PARAMETERS = {
    "qemu": {"target", "online", "with-local-disks", "targetstorage", "bwlimit"},
    "lxc": {"target", "restart", "timeout", "target-storage", "bwlimit"},
}
_ROUTES = []


def route(pattern, privilege=None, parameters=(), since=8):
    """With `parameters=None`, the handler checks them."""

    def register(handler):
        _ROUTES.append((pattern, handler, privilege, parameters, since))
        return handler

    return register


def answer(model, method, path, params):
    for pattern, handler, privilege, allowed, since in _ROUTES:
        if (found := re.fullmatch(pattern, f"{method} {path}")) and model.version >= since:
            if privilege and privilege not in model.privileges:
                raise Refusal(403, f"Permission check failed (/, {privilege})")
            if allowed is not None:
                _verify(params, allowed)
            node = path.split("/")[2] if path.startswith("/nodes/") else None
            if node in model.booting:
                model.step()
                raise Refusal(595, "Connection refused")
            if node not in (None, "localhost") and not model.is_up(node):
                raise Refusal(595, "No route to host")
            return handler(model, *found.groups(), **params)
    raise Refusal(501, f"Method '{method} {path}' not implemented")


def _verify(params, allowed):
    if unknown := params.keys() - set(allowed):
        faults = dict.fromkeys(unknown, "property is not defined in schema")
        raise Refusal(400, "Parameter verification failed.", faults)


def _without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def _guest(model, node, kind, vmid):
    sid = f"{KINDS[kind]}:{vmid}"
    if sid not in model.guests or model.where(sid) != node:
        raise Refusal(500, f"Configuration file 'nodes/{node}/{kind}/{vmid}.conf' does not exist")
    return sid


def _unlocked_guest(model, *guest):
    if not model.has_quorum():
        raise Refusal(500, "cluster not ready - no quorum?")
    sid = _guest(model, *guest)
    if lock := model.guests[sid].get("lock"):
        raise Refusal(500, f"guest is locked ({lock})")
    return sid


@route("GET /version")
def version(model):
    return {"version": {8: "8.4.14", 9: "9.2.11"}[model.version]}


@route("GET /nodes/([^/]+)/apt/versions", "Sys.Audit")
def packages(model, node):
    installed = {8: "4.0.7", 9: "5.2.0"}[model.version]
    return [{"Package": "pve-ha-manager", "OldVersion": installed, "Version": "5.9.9"}]


@route("GET /access/permissions")
def permissions(model):
    paths = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")
    return {path: found for path in (*paths, *model.acls) if (found := model.privileges_on(path))}


@route("GET /cluster/resources", parameters={"type"})
def resources(model, type=None):
    """What the caller may not see is left out in silence."""
    model.step()
    may, rows = model.privileges, []
    for sid, row in model.guests.items():
        if "VM.Audit" not in model.privileges_on(f"/vms/{row['vmid']}"):
            continue
        if sid in model.services:
            row = row | {"hastate": model.services[sid]["state"]}
        if not model.is_up(row["node"]):
            row = _without(row, *_USE) | {"status": "unknown"}
        if model.is_forgotten(row["node"]):
            row = _without(row, *_SIZES, "name", "template")
        rows.append(row if "Pool.Audit" in may else _without(row, "pool"))
    if type == "vm":
        return rows
    for name, row in model.nodes.items():
        if name in model.maintenance or model.last_node_status:
            row = row | {"hastate": model.ha_node_state(name)}
        if not model.is_up(name):
            row = _without(row, *_USE, *(_SIZES if model.is_forgotten(name) else ()))
        rows.append(row if "Sys.Audit" in may else _without(row, *_USE, *_SIZES))
    for row in model.storages if "Datastore.Audit" in may else ():
        up = model.is_up(row["node"])
        rows.append(row if up else _without(row, *_USE, *_SIZES) | {"status": "unknown"})
    return rows


@route("GET /cluster/status", "Sys.Audit")
def cluster_status(model):
    nodes = [{"type": "node", "name": n, "online": int(model.is_up(n))} for n in model.nodes]
    return [{"type": "cluster", "name": model.name}, *nodes] if len(nodes) > 1 else nodes


@route("GET /nodes/([^/]+)/certificates/info")
def certificates(model, node):
    return [
        {"filename": "pve-root-ca.pem", "fingerprint": model.ca_fingerprint},
        {"filename": "pve-ssl.pem", "fingerprint": node.encode().hex(":")},
    ]


@route("GET /nodes/([^/]+)/status", "Sys.Audit")
def node_status(model, node):
    cpu = {"model": model.cpu_of(node), "flags": model.flags_of(node)}
    return {"cpuinfo": cpu | {"cpus": model.nodes[node].get("maxcpu")}}


@route("GET /nodes/([^/]+)/network", parameters={"type"})
def network(model, node, type):
    """Bridges that the caller may not see are left out in silence."""
    names = model.bridges_of(node) if "SDN.Audit" in model.privileges else ()
    return [{"iface": name, "type": "bridge"} for name in names]


@route("GET /nodes/([^/]+)/hardware/pci/([^/]+)/mdev", "Sys.Audit")
def mediated_types(model, node, asked):
    """Cards fill up in order. For a mapping, only its first card on the node is reported."""
    for row in model.mappings["pci"]:
        paths = [e["path"] for e in map(properties, row["map"]) if e["node"] == node]
        if paths and asked in (row["id"], *paths):
            later = len(paths) - 1 - (paths.index(asked) if asked in paths else 0)
            return [
                {"type": kind, "available": max(0, min(size, free - later * size))}
                for kind, size in model.mdev_types[row["id"]].items()
                for free in [model.free_devices(node, "pci", row["id"], kind)]
            ]
    return []


def _need_ceph(model):
    if not model.ceph_nodes:
        raise Refusal(500, "binary not installed: /usr/bin/ceph-mon")


@route("GET /cluster/ceph/status", "Sys.Audit")
@route("GET /nodes/[^/]+/ceph/status", "Sys.Audit")
def ceph_status(model):
    _need_ceph(model)
    model.step()
    checks, states = {}, [{"state_name": "active+clean", "count": 100}]
    if down := model.osds_down():
        checks["OSD_DOWN"] = {"summary": {"message": f"{len(down)} osds down"}}
    if model.ceph_behind:
        checks["PG_DEGRADED"] = {"summary": {"message": "Degraded data redundancy"}}
        states.append({"state_name": "active+recovering+degraded", "count": 28})
    health = {"status": "HEALTH_WARN" if checks else "HEALTH_OK", "checks": checks}
    return {"health": health, "pgmap": {"pgs_by_state": states}}


@route("GET /cluster/ceph/metadata", "Sys.Audit", {"scope"})
def ceph_metadata(model, scope="all"):
    versions = {"node": {node: {"version": {"str": "19.2.3"}} for node in model.ceph_nodes}}
    if scope == "versions":
        return versions
    _need_ceph(model)
    return versions | {
        "mon": {f"{node}@{node}": {"hostname": node} for node in model.ceph_nodes[:3]},
        "osd": [{"id": n, "hostname": node} for n, node in enumerate(model.ceph_nodes)],
    }


@route("GET /nodes/[^/]+/ceph/pool", "Sys.Audit")
def ceph_pools(model):
    _need_ceph(model)
    own = {"pool_name": ".mgr", "size": 3, "min_size": 2, "crush_rule_name": "replicated_rule"}
    return [own, model.ceph_pool]


@route("GET /nodes/[^/]+/ceph/crush", "Sys.Audit")
def crush_map(model):
    _need_ceph(model)
    rules = {"replicated_rule": ["host"], "ssd": ["host"], "stretched": ["room", "host"]}
    return "".join(
        f"rule {name} {{\n\ttype replicated\n\tstep take default\n"
        + "".join(f"\tstep chooseleaf firstn 0 type {kind}\n" for kind in kinds)
        + "\tstep emit\n}\n"
        for name, kinds in rules.items()
    )


@route("GET /cluster/options")
def options(model):
    return (model.options if "Sys.Audit" in model.privileges else {}) | {"allowed-tags": []}


@route("GET /cluster/config/nodes", "Sys.Audit")
def corosync_nodes(model):
    return [
        {"node": name, "name": name, "quorum_votes": str(model.votes.get(name, 1))}
        for name in (model.nodes if len(model.nodes) > 1 else ())
    ]


@route("GET /cluster/config/qdevice", "Sys.Audit")
def qdevice(model):
    return model.qdevice


@route("GET /cluster/mapping/(pci|usb|dir)")
def mappings(model, kind):
    return model.mappings[kind] if "Mapping.Audit" in model.privileges else []


@route("GET /cluster/replication")
def replication_jobs(model):
    jobs = model.replication if "VM.Audit" in model.privileges else ()
    return [_without(job, "last_sync", "fail_count", "error") for job in jobs]


@route("GET /nodes/([^/]+)/replication", parameters={"guest"})
def replication_status(model, node):
    return [job for sid in model.guests if model.where(sid) == node for job in model.jobs(sid)]


@route("GET /cluster/ha/(rules)", "Sys.Audit", since=9)
@route("GET /cluster/ha/(groups|resources)", "Sys.Audit")
def ha_sections(model, what):
    if what == "groups" and model.version == 9 and not model.groups:
        raise Refusal(500, "cannot index groups: ha groups have been migrated to rules")
    managed = [{"sid": sid, "type": sid[:2]} | keys for sid, keys in model.managed.items()]
    rows = {"rules": model.rules, "groups": model.groups, "resources": managed}[what]
    return [row | {"digest": "0" * 40} for row in rows]


@route("GET /cluster/ha/status/manager_status", "Sys.Audit")
def ha_status(model):
    status = {"node_status": {}}
    if model.services or model.maintenance or model.last_node_status:
        status = {
            "node_status": {name: model.ha_node_state(name) for name in model.nodes},
            "node_request": {name: {"maintenance": 1} for name in model.maintenance},
            "service_status": model.services,
        }
    if model.disarm:
        status["disarm"] = {"mode": model.disarm, "state": "disarmed"}
    # Perl's false is the empty string.
    return {"manager_status": status, "quorum": {"quorate": "1" if model.has_quorum() else ""}}


@route("POST /cluster/ha/resources/([^/]+)/relocate", "Sys.Console", {"node"})
def relocate(model, sid, node):
    """Version 9 reports success even when the manager will not act."""
    if not model.under_ha(sid):
        raise Refusal(500, f"resource '{sid}' is not HA managed")
    if not (blockers := model.ha_blockers(sid, node)):
        model.request_ha(sid, node, "relocate")
    blocked = {"blocking-resources": blockers} if blockers else {}
    return {"sid": sid, "requested-node": node} | blocked if model.version == 9 else None


@route("GET /nodes/([^/]+)/capabilities/qemu/migration", "Sys.Audit", since=9)
def migration_capabilities(model, node):
    return {"has-dbus-vmstate": int(node not in model.without_conntrack)}


@route(f"GET {_GUEST}/config", "VM.Audit", {"current"})
def config(model, *guest, current=None):
    sid = _guest(model, *guest)
    taken = model.snapshots[sid]
    return model.configs[sid] | ({"parent": taken[-1]} if taken else {})


@route(f"GET {_GUEST}/snapshot", "VM.Audit")
def snapshots(model, *guest):
    return [{"name": name} for name in (*model.snapshots[_guest(model, *guest)], "current")]


@route(f"GET {_GUEST}/status/current", "VM.Audit")
def current_status(model, *guest):
    return {"status": model.guests[_guest(model, *guest)]["status"]}


@route(f"POST {_GUEST}/status/(start|shutdown)", "VM.PowerMgmt", {"timeout"})
def power(model, node, kind, vmid, action, timeout=None):
    sid = _unlocked_guest(model, node, kind, vmid)
    return model.start_power(sid, action == "start")["upid"]


@route(r"GET /nodes/([^/]+)/qemu/(\d+)/migrate", "VM.Migrate", {"target"})
def migration_check(model, node, vmid, target=None):
    sid = _unlocked_guest(model, node, "qemu", vmid)
    volumes = dict(model.volumes(sid))
    storages = {volume.partition(":")[0] for volume in volumes if re.match(r"[\w.-]+:", volume)}
    refused = {}
    for other in model.nodes.keys() - {node}:
        found = {"unavailable_storages": [s for s in storages if not model.storage(s, other)]}
        if model.under_ha(sid) and model.version == 9 and model.ha_node_state(other) == "online":
            found["blocking-ha-resources"] = model.ha_blockers(sid, other)
        if any(found.values()):
            refused[other] = {key: value for key, value in found.items() if value}
    check = {
        "running": int(model.is_running(sid)),
        "allowed_nodes": sorted(model.nodes.keys() - {node} - refused.keys()),
        "not_allowed_nodes": refused,
        "local_disks": [
            _local_disk(model, sid, volume, given)
            for volume, given in volumes.items()
            if not model.is_shared(volume) and given.get("shared") != "1"
        ],
        **_devices(model, sid),
    }
    if model.version == 9 and node not in model.without_conntrack:
        check["has-dbus-vmstate"] = 1
    return check | model.preconditions.get(sid, {})


def _local_disk(model, sid, volume, given):
    disk = {"volid": volume, "cdrom": int(given.get("media") == "cdrom")}
    disk |= {"is_unused": int(given["key"].startswith("unused")), "shared": 0}
    disk |= {"is_attached": 1 - disk["is_unused"], "replicate": int(given.get("replicate", 1))}
    if given.get("size", "").endswith("G"):
        disk["size"] = int(given["size"][:-1]) * GIB
    if model.snapshots[sid]:
        disk["referenced_in_snapshot"] = dict.fromkeys(model.snapshots[sid], 1)
    return disk


def _devices(model, sid):
    running, local, mapped = model.is_running(sid), [], {}
    movable = {row["id"] for row in model.mappings["pci"] if row.get("live-migration-capable")}
    for key, text in model.configs[sid].items():
        given, kind = properties(text), key.rstrip("0123456789")
        if running and kind in ("amd-sev", "intel-tdx", "virtiofs"):
            local.append(kind)
        if kind not in ("usb", "hostpci", "serial", "parallel", "virtiofs"):
            continue
        if name := given.get("") if kind == "virtiofs" else given.get("mapping"):
            mapped[key] = {"name": name}
        if kind == "hostpci" and name in movable:
            mapped[key]["live-migration"] = 1
        elif text not in ("spice", "socket") and (running or kind != "hostpci" or not name):
            local.append(key)
    return {"local_resources": local, "mapped-resource-info": mapped}


@route(f"POST {_GUEST}/migrate", "VM.Migrate", None)
def migrate(model, node, kind, vmid, /, **params):
    newer = model.version == 9 and kind == "qemu" and node not in model.without_conntrack
    _verify(params, _MIGRATE_PARAMETERS[kind] | ({"with-conntrack-state"} if newer else set()))
    if (target := params["target"]) == node:
        raise Refusal(400, "Parameter verification failed.", {"target": "target is local node."})
    sid = _unlocked_guest(model, node, kind, vmid)
    needed = "online" if kind == "qemu" else "restart"
    if model.is_running(sid) and params.get(needed) != "1":
        raise Refusal(500, f"can't migrate a running guest without --{needed}")
    replicas = [job["target"] for job in model.jobs(sid)]
    if kind == "qemu" and model.is_running(sid) and replicas and target not in replicas:
        raise Refusal(500, f"node '{target}' is not a replication target of this running VM")
    if not model.under_ha(sid):
        pairs = (params.get("targetstorage") or params.get("target-storage") or "").split(",")
        renames = dict(pair.split(":") for pair in pairs if pair)
        return model.start_migration(sid, target, "with-local-disks" in params, renames)["upid"]
    if model.version == 9 and (blockers := model.ha_blockers(sid, target)):
        causes = [f"- resource '{each['sid']}': {each['cause']}" for each in blockers]
        log = [f"Requesting HA migration of {sid}", f"cannot migrate '{sid}':", "", *causes]
        outcome = f"command 'ha-manager migrate {sid} {target}' failed: exit code 2"
        return model.task(sid, "hamigrate", *log, outcome=outcome)["upid"]
    model.request_ha(sid, target)
    return model.task(sid, "hamigrate", outcome="OK")["upid"]


@route("GET /nodes/([^/]+)/tasks", parameters={"source", "vmid"})
def tasks(model, node, source, vmid):
    """The newest comes first."""
    own = (t for t in model.tasks.values() if (t["upid"].split(":")[1], t["id"]) == (node, vmid))
    return [
        {key: task[key] for key in ("upid", "type", "id")}
        | ({"endtime": 1, "status": task["exitstatus"]} if "exitstatus" in task else {})
        for task in reversed(list(own))
        if source == "all" or "exitstatus" not in task
    ]


@route("GET /nodes/[^/]+/tasks/([^/]+)/status")
def task_status(model, upid):
    if outcome := model.tasks[upid].get("exitstatus"):
        return {"status": "stopped", "exitstatus": outcome}
    return {"status": "running"}


@route("GET /nodes/[^/]+/tasks/([^/]+)/log", parameters={"limit"})
def task_log(model, upid, limit=50):
    """A limit of 0 gives the whole log."""
    lines = model.tasks[upid]["log"][: int(limit) or None]
    return [{"n": number, "t": line} for number, line in enumerate(lines, 1)]
