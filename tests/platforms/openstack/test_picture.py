"""What the services' answers come to, for all that fake hypervisors cannot show.

The answers are written after Nova's and Placement's own views. test_real_cloud.py has the rest.
"""

import pytest

from placement_sched import HostManager, Resource, Scheduler, load_config
from placement_sched.audit import audit
from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.planning import evacuate
from placement_sched.platforms.openstack.opts import GROUP
from placement_sched.platforms.openstack.picture import Picture
from placement_sched.platforms.openstack.reading import HOST, STATE, TASK, Facts
from placement_sched.stores.placement.mirror import ProviderInventory, ResourceProvider, Share

GIB = 2**30


class Answers:
    """Hosts a, b and c, with 64 GiB and a disk of 1,000 GiB each."""

    def __init__(self):
        self.aggregates, self.servers, self.images, self.migrations = [], {}, {}, {}
        self.several_cells, self.shares = False, {host: {} for host in "abc"}
        self.odd_stock = {}
        self.traits = dict.fromkeys("abc", ())
        node = {"hypervisor_type": "QEMU", "hypervisor_version": 8002000}
        cpu = {"arch": "x86_64", "model": "EPYC", "features": ["sse4", "avx2"]}
        self.nodes = {host: node | {"id": f"rp-{host}", "cpu_info": cpu} for host in "abc"}

    def aggregate(self, name, hosts, metadata):
        zone = metadata.get("availability_zone")
        self.aggregates.append(
            {"name": name, "hosts": list(hosts), "metadata": metadata, "availability_zone": zone}
        )

    def server(self, key="vm", host="a", *, disk=0, ram=1024, specs=None, booked=True, **more):
        flavor = {"original_name": "small", "vcpus": 1, "ram": ram, "disk": disk, "ephemeral": 0}
        self.servers[key] = {
            "id": key,
            "name": key,
            "tenant_id": "ours",
            "image": {"id": "image"},
            HOST: host,
            STATE: "active",
            TASK: None,
            "OS-EXT-STS:power_state": 1,
            "flavor": flavor | {"extra_specs": specs or {}},
            "pinned_availability_zone": None,
        } | more
        if booked:
            self.book(key, host, ram, disk)

    def book(self, consumer, host, ram=1024, disk=0):
        amounts = {"VCPU": 1, "MEMORY_MB": ram} | ({"DISK_GB": disk} if disk else {})
        self.shares[host][consumer] = Share(1, amounts)

    def picture(self, conf=None):
        zones = {h: a["availability_zone"] for a in self.aggregates for h in a["hosts"]}
        up = {"status": "enabled", "state": "up", "forced_down": False}
        sizes = {"VCPU": 16, "MEMORY_MB": 65536, "DISK_GB": 1000}
        stock = {cls: ProviderInventory(n, 0, 1.0, 1, n, 1) for cls, n in sizes.items()}
        providers = {
            f"rp-{h}": ResourceProvider(
                f"rp-{h}",
                f"{h}.example.com",
                f"rp-{h}",
                None,
                1,
                stock | self.odd_stock.get(h, {}),
                self.traits[h],
                (),
                shares,
            )
            for h, shares in self.shares.items()
        }
        facts = Facts(
            [up | {"host": host, "zone": zones.get(host) or "nova"} for host in "abc"],
            {host: [node] for host, node in self.nodes.items()},
            self.aggregates,
            [],
            self.servers,
            self.migrations,
            self.images,
            providers,
            self.several_cells,
        )
        return Picture(facts, conf or load_config())

    def scheduler(self, conf=None):
        return Scheduler(HostManager(self.picture(conf).cluster()))

    def targets(self, conf=None):
        checks = self.scheduler(conf).motion_info("vm")
        return "".join(host for host, check in sorted(checks.items()) if check.allowed)


@pytest.fixture
def cloud():
    return Answers()


SSD = "aggregate_instance_extra_specs:disk"
AGGREGATES = {
    "another tenant's hosts": ({"b": {"filter_tenant_id": "theirs"}}, {}, "c"),
    "a list of tenants": ({"b": {"filter_tenant_id2": "theirs, ours"}}, {}, "bc"),
    "a tenant in its own hosts": ({"ab": {"filter_tenant_id": "ours"}}, {}, "b"),
    "a scoped spec": ({"ac": {"disk": "ssd"}, "b": {"disk": "hdd"}}, {SSD: "ssd"}, "c"),
    "a spec with an operator": ({"a": {"gen": "3"}, "b": {"gen": "2,4"}}, {"gen": ">= 3"}, "b"),
    "an unscoped key of something else": ({"b": {"disk": "ssd"}}, {"colour": "red"}, "bc"),
    "an isolated aggregate": ({"b": {"trait:CUSTOM_WINDOWS": "required"}}, {}, "c"),
    "hosts for other flavors": ({"c": {"instance_type": "large,huge"}}, {}, "b"),
    "hosts for other images": ({"b": {"os_type": "windows"}, "c": {"os_type": "linux"}}, {}, "c"),
    "already among another tenant's": ({"ab": {"filter_tenant_id": "theirs"}}, {}, "c"),
}


@pytest.mark.parametrize(("aggregates", "specs", "targets"), AGGREGATES.values(), ids=AGGREGATES)
def test_aggregates(cloud, aggregates, specs, targets):
    for hosts, metadata in aggregates.items():
        cloud.aggregate(f"<or> {hosts}", hosts, metadata)
    cloud.server(specs=specs, image={"id": "image", "properties": {"os_type": "linux"}})
    assert cloud.targets() == targets
    assert not [
        finding for finding in audit(cloud.scheduler().manager) if finding.severity == "error"
    ]


def test_a_running_server_goes_to_no_older_hypervisor_or_lesser_cpu(cloud, configured):
    cloud.nodes["b"]["hypervisor_version"] = 7002000
    cloud.nodes["c"]["cpu_info"] = {"arch": "x86_64", "model": "Old", "features": ["sse4"]}
    cloud.server()
    assert cloud.targets() == ""
    assert cloud.targets(configured(GROUP, unenforced="cpu_features")) == "c"
    cloud.server(**{STATE: "stopped", "OS-EXT-STS:power_state": 4})
    assert cloud.targets() == "bc"


def test_an_images_traits_bind_also_where_the_image_cannot_be_seen(cloud):
    cloud.traits = {"a": ("CUSTOM_X", "CUSTOM_Y"), "b": ("CUSTOM_X",), "c": ()}
    cloud.images = {
        "image": {"trait:CUSTOM_X": "forbidden"},
        "other": {"trait:CUSTOM_X": "required"},
    }
    for image, targets in (({"id": "image"}, "bc"), ({"id": "other"}, "b"), ("", "b")):
        cloud.server(image=image)
        assert cloud.targets() == targets


IMPLIED = {
    "secure boot": ({"os:secure_boot": "required"}, {}, "SECURITY_UEFI_SECURE_BOOT"),
    "the same in an image": ({}, {"os_secure_boot": "required"}, "SECURITY_UEFI_SECURE_BOOT"),
    "a packed ring": ({"hw:virtio_packed_ring": "Yes"}, {}, "NET_VIRTIO_PACKED"),
    "an address space": ({"hw:maxphysaddr_mode": "emulate"}, {}, "ADDRESS_SPACE_EMULATED"),
    "an image's format": ({}, {"disk_format": "qcow2"}, "IMAGE_TYPE_QCOW2"),
    "a network card": ({}, {"hw_vif_model": "spapr-vlan"}, "NET_VIF_MODEL_SPAPR_VLAN"),
}


@pytest.mark.parametrize(("specs", "image", "trait"), IMPLIED.values(), ids=IMPLIED)
def test_a_setting_that_nova_turns_into_a_trait(cloud, specs, image, trait):
    cloud.traits |= dict.fromkeys("ac", (f"COMPUTE_{trait}",))
    cloud.images = {"image": image | {"hw_disk_bus": "no host says"}}
    cloud.server(specs=specs)
    assert cloud.targets() == "c"


def test_an_inventorys_units_bind(cloud):
    cloud.odd_stock["b"] = {"MEMORY_MB": ProviderInventory(65536, 0, 1.0, 1, 2048, 1)}
    cloud.odd_stock["c"] = {"MEMORY_MB": ProviderInventory(65536, 0, 1.0, 1, 65536, 1024)}
    for ram, targets in ((2048, "bc"), (4096, "c"), (1000, "b")):
        cloud.server(ram=ram)
        assert cloud.targets() == targets


def test_an_old_nova_does_not_say_who_is_pinned_to_a_zone(cloud):
    cloud.aggregate("east", "ab", {"availability_zone": "east"})
    cloud.server()
    assert cloud.targets() == "bc"
    del cloud.servers["vm"]["pinned_availability_zone"]
    assert cloud.targets() == "b"


HIDDEN = {
    "pinned cores": ({"specs": {"hw:cpu_policy": "dedicated"}}, "pinned cores"),
    "an image's huge pages": (
        {"image": {"id": "image", "properties": {"hw_mem_page_size": "large"}}},
        "huge pages",
    ),
    "a PCI device": ({"specs": {"pci_passthrough:alias": "gpu:1"}}, "PCI devices"),
    "a capability with no scope": ({"specs": {"free_ram_mb": ">= 4096"}}, "capabilities"),
    "a hint": ({"scheduler_hints": {"different_host": ["x"]}}, "different_host"),
}


@pytest.mark.parametrize(("fields", "words"), HIDDEN.values(), ids=HIDDEN)
def test_what_nova_hides_is_a_gap_for_that_server_alone(cloud, fields, words):
    cloud.server(**fields)
    cloud.server("plain", specs={"hw:cpu_policy": "shared"})
    plan = evacuate(cloud.scheduler(), ["a"])
    assert [move.resource for move in plan.moves] == ["plain"]
    assert plan.status != "complete" and words in plan.stranded[0].reason


def test_several_cells_must_be_named(cloud):
    cloud.several_cells = True
    cloud.server()
    assert "cell=NAME" in evacuate(cloud.scheduler(), ["a"]).stranded[0].reason
    cloud.aggregate("one", "ac", {"cell": "1"})
    cloud.aggregate("two", "b", {"cell": "2"})
    assert cloud.targets() == "c"


POOLS = {
    "the same free disk": ((400, 401, 399), "auto", 400),
    "disks of their own": ((500, 900, 1000), "auto", 1000),
    "no figures": ((0, 0, 0), "auto", 1000),
    "said to be shared": ((0, 0, 0), "all", 400),
    "said not to be": ((400, 400, 400), "none", 1000),
}


@pytest.mark.parametrize(("free", "option", "largest"), POOLS.values(), ids=POOLS)
def test_a_shared_pool_counts_once(cloud, configured, free, option, largest):
    for host, amount in zip("abc", free, strict=True):
        cloud.nodes[host]["disk_available_least"] = amount
    cloud.server(disk=500)
    cloud.server("other", "b", disk=100)
    scheduler = cloud.scheduler(configured(GROUP, shared_disk=option))
    fits = [scheduler.explain(Resource("new", {"disk": (largest + n) * GIB})).host for n in (0, 1)]
    assert fits[0] and not fits[1]
    assert scheduler.manager.resource("vm").local_data == (largest == 1000)
    assert evacuate(scheduler, ["a"]).status == "complete"


DISKS = {
    "a disk on its host": ({"disk": 10}, "none", True),
    "an image, with a flavor of no disk size": ({}, "none", True),
    "the same in a pool": ({}, "all", False),
    "a boot volume": ({"image": ""}, "none", False),
    "a boot volume and an ephemeral disk": ({"image": "", "disk": 10}, "none", True),
}


@pytest.mark.parametrize(("fields", "shared_disk", "local"), DISKS.values(), ids=DISKS)
def test_whose_disk_a_recovery_would_lose(cloud, configured, fields, shared_disk, local):
    cloud.server(**fields)
    (server,) = cloud.picture(configured(GROUP, shared_disk=shared_disk)).cluster().resources
    assert server.local_data is local


def test_an_unknown_aggregate_in_shared_disk_is_refused(cloud, configured):
    cloud.aggregate("ceph", "ab", {})
    with pytest.raises(InvalidInput, match=r"shared_disk: no aggregate is named 'cehp'.*'ceph'"):
        cloud.picture(configured(GROUP, shared_disk="cehp"))


def test_stopped_servers_and_leaked_allocations_take_room(cloud):
    cloud.server(ram=40960)
    cloud.server("asleep", "b", ram=40960, **{STATE: "stopped", "OS-EXT-STS:power_state": 4})
    cloud.book("leak", "c", ram=40960)
    assert cloud.targets() == ""
    assert "leak" in cloud.picture().cluster().caveats[0]


@pytest.mark.parametrize("shared_disk", ["none", "all"])
def test_a_migration_is_one_server_on_its_way(cloud, configured, shared_disk):
    cloud.server(disk=10, booked=False, **{TASK: "migrating"})
    cloud.book("record", "a", disk=10)
    cloud.book("vm", "b", disk=10)
    route = {"migration_type": "live-migration", "source_compute": "a"}
    cloud.migrations["vm"] = {"uuid": "record", **route}
    cluster = cloud.picture(configured(GROUP, shared_disk=shared_disk)).cluster()
    (server,) = cluster.resources
    assert (server.host, server.target, server.lock, server.mobility) == ("a", "b", None, "free")
    assert not cluster.caveats and not any(host.reserved for host in cluster.hosts)


def test_a_task_is_a_lock_and_a_missing_allocation_a_pin(cloud):
    cloud.server("busy", **{TASK: "image_uploading"})
    cloud.server("lost", booked=False)
    busy, lost = cloud.picture().cluster().resources
    assert (busy.lock, busy.mobility) == ("image_uploading", "free")
    assert "heal_allocations" in lost.pin_reason and lost.demand["memory"] == GIB


def test_a_flavor(cloud):
    cloud.aggregate("private", "a", {"filter_tenant_id": "theirs"})
    flavor = {"name": "f", "vcpus": 2, "ram": 1024, "disk": 5, "swap": 100}
    template = cloud.picture().template(flavor | {"extra_specs": {"resources:VCPU": "4"}})
    assert template.demand == {"cpu": 4, "memory": GIB, "disk": 6 * GIB}
    assert [each.host for each in cloud.scheduler().rank(template)] == ["b", "c"]
    with pytest.raises(Refused, match="pinned cores"):
        cloud.picture().template(flavor | {"extra_specs": {"hw:numa_nodes": "2"}})
