"""Start the real cloud, and work it as its administrator, with no code of the product's."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from keystoneauth1 import identity, session

from tests.platforms.openstack.cloud_server import IMAGE, SYNC_INTERVAL

HOST, TASK = "OS-EXT-SRV-ATTR:host", "OS-EXT-STS:task_state"
_VERSIONS = {"compute": "2.100", "placement": "1.39"}


def eventually(check):
    """Each look costs Nova time that it needs for the work, so a slow one earns a long pause."""
    deadline = time.monotonic() + 240
    while (began := time.monotonic()) < deadline:
        if found := check():
            return found
        time.sleep(max(0.3, 3 * (time.monotonic() - began)))
    raise AssertionError("it never happened")


@contextlib.contextmanager
def running(folder, *flags):
    script = Path(__file__).with_name("cloud_server.py")
    # With -P, the folder of this script does not hide the SDK or Nova.
    command = [sys.executable, "-P", script, folder, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert b"READY\n" in process.stdout, f"the cloud did not start; see {folder}"
        yield Cloud(Path(folder))


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.login = json.loads((folder / "clouds.yaml").read_text())["clouds"]["test"]["auth"]
        self.session = session.Session(identity.Password(**self.login))
        self.session.session.trust_env = False
        self.project = self.session.get_project_id()
        self.providers = {
            p["name"]: p["uuid"]
            for p in self.placement("GET", "/resource_providers")["resource_providers"]
        }

    def environment(self, folder, **clouds):
        """Variables under which the SDK knows the cloud `test`, these others, and no more."""
        clouds = {"test": {"auth": self.login}} | clouds
        (folder / "clouds.json").write_text(json.dumps({"clouds": clouds}))
        (folder / "secure.json").write_text('{"clouds": {}}')
        return {
            "OS_CLIENT_CONFIG_FILE": os.fspath(folder / "clouds.json"),
            "OS_CLIENT_SECURE_FILE": os.fspath(folder / "secure.json"),
            "XDG_STATE_HOME": os.fspath(folder / "state"),
            "OS_PLACEMENT_SCHED_OPENSTACK__INSTANCE_SYNC_INTERVAL": str(SYNC_INTERVAL + 5),
            "no_proxy": "127.0.0.1",
        }

    def _call(self, service, method, path, body):
        answer = self.session.request(
            path,
            method,
            json=body,
            endpoint_filter={"service_type": service, "interface": "public"},
            microversion=_VERSIONS.get(service),
        )
        return answer.json() if answer.content else None

    def nova(self, method, path, body=None):
        return self._call("compute", method, path, body)

    def placement(self, method, path, body=None):
        return self._call("placement", method, path, body)

    def keystone(self, method, path, body=None):
        return self._call("identity", method, path, body)

    def flavor(self, name, vcpus=2, ram=2048, disk=0, specs=None):
        sizes = {"id": name, "name": name, "vcpus": vcpus, "ram": ram, "disk": disk}
        self.nova("POST", "/flavors", {"flavor": sizes})
        if specs:
            self.nova("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": specs})

    def aggregate(self, name, hosts, **metadata):
        made = self.nova("POST", "/os-aggregates", {"aggregate": {"name": name}})["aggregate"]
        actions = [{"set_metadata": {"metadata": metadata}}]
        for action in (*actions, *({"add_host": {"host": host}} for host in hosts)):
            self.nova("POST", f"/os-aggregates/{made['id']}/action", action)

    def group(self, name, policy, **rules):
        group = {"name": name, "policy": policy} | ({"rules": rules} if rules else {})
        return self.nova("POST", "/os-server-groups", {"server_group": group})["server_group"]["id"]

    def set_trait(self, host, trait, *, on=True):
        self.placement("PUT", f"/traits/{trait}")
        now = self.placement("GET", path := f"/resource_providers/{self.providers[host]}/traits")
        traits = {*now["traits"], trait} if on else {*now["traits"]} - {trait}
        self.placement("PUT", path, now | {"traits": sorted(traits)})

    def services(self):
        found = self.nova("GET", "/os-services?binary=nova-compute")["services"]
        return {service["host"]: service for service in found}

    def set_service(self, host, **fields):
        self.nova("PUT", f"/os-services/{self.services()[host]['id']}", fields)

    def boot(self, name, flavor, host=None, *, zone=None, group=None, stopped=False):
        server = {"name": name, "flavorRef": flavor, "imageRef": IMAGE, "networks": "none"}
        server |= {key: v for key, v in (("host", host), ("availability_zone", zone)) if v}
        hints = {"os:scheduler_hints": {"group": group}} if group else {}
        uuid = self.nova("POST", "/servers", {"server": server} | hints)["server"]["id"]
        if self.wait(uuid, "ACTIVE", "ERROR") == "ACTIVE" and stopped:
            self.act(uuid, "os-stop", "SHUTOFF")
        return uuid

    def act(self, uuid, action, status):
        self.nova("POST", f"/servers/{uuid}/action", {action: None})
        self.wait(uuid, status)

    def server(self, uuid):
        return self.nova("GET", f"/servers/{uuid}")["server"]

    def wait(self, uuid, *statuses):
        def status():
            server = self.server(uuid)
            return not server[TASK] and server["status"] in statuses and server["status"]

        return eventually(status)

    def servers(self):
        items, marker = [], ""
        while True:
            answer = self.nova("GET", f"/servers/detail?{marker}")
            items += answer["servers"]
            if "servers_links" not in answer:
                return items
            marker = f"marker={items[-1]['id']}"

    def places(self):
        return {server["name"]: (server[HOST], server["status"]) for server in self.servers()}

    def migrations(self, uuid):
        return self.nova("GET", f"/os-migrations?instance_uuid={uuid}")["migrations"]

    def failed_migrations(self):
        records = (record for server in self.servers() for record in self.migrations(server["id"]))
        return [each for each in records if each["status"] not in ("completed", "confirmed")]

    def assert_books_are_exact(self):
        """Placement has each server's flavor on its host, and nothing else."""
        booked, due = {}, {}
        for host, uuid in self.providers.items():
            found = self.placement("GET", f"/resource_providers/{uuid}/allocations")["allocations"]
            booked |= {(host, key): share["resources"] for key, share in found.items()}
        for server in (each for each in self.servers() if each[HOST]):
            size = server["flavor"]
            amounts = Counter(VCPU=size["vcpus"], MEMORY_MB=size["ram"], DISK_GB=size["disk"])
            due[server[HOST], server["id"]] = dict(+amounts)
        assert booked == due

    def clear(self):
        for fault in ("hold", "cell-down"):
            (self.folder / fault).unlink(missing_ok=True)
        for server in self.servers():
            self.nova("DELETE", f"/servers/{server['id']}")
        eventually(lambda: not self.nova("GET", "/servers")["servers"])
        # Only now: Nova keeps a host forced down while it has the record of a recovery from it.
        for host, service in self.services().items():
            if service["status"] != "enabled" or service["forced_down"]:
                self.set_service(host, status="enabled", forced_down=False)
        for aggregate in self.nova("GET", "/os-aggregates")["aggregates"]:
            path = f"/os-aggregates/{aggregate['id']}"
            for host in aggregate["hosts"]:
                self.nova("POST", f"{path}/action", {"remove_host": {"host": host}})
            self.nova("DELETE", path)
        for key, path in (("server_groups", "/os-server-groups"), ("flavors", "/flavors")):
            while items := self.nova("GET", path)[key]:
                for item in items:
                    self.nova("DELETE", f"{path}/{item['id']}")
