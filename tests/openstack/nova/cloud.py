"""A cloud for Nova's real scheduler: its databases on SQLite, and a real Placement on loopback.

Compute services do not run. `Cloud` writes what they would, to the databases and to Placement.
Nova's configuration is global, so a process has one `Cloud`.
"""

# ruff: noqa: E402 - Nova's concurrency mode must be chosen before the rest of it is imported
import importlib.metadata

RELEASE = int(importlib.metadata.version("nova").partition(".")[0])
monkey_patch = importlib.import_module("nova.monkey_patch")  # Nova 31 turns to eventlet here
if RELEASE > 31:
    monkey_patch.patch(**{"backend": "threading"} if RELEASE > 32 else {})
importlib.import_module("nova.objects").register_all()

import contextlib
import json
import sqlite3
import time
import uuid
from pathlib import Path

import nova.conf
import os_resource_classes
from nova import config, context, exception, objects
from nova.db.api import api as api_db
from nova.db.api import models as api_models
from nova.db.main import api as cell_db
from nova.db.main import models as cell_models
from nova.scheduler.client import report
from nova.virt import hardware
from oslo_messaging import ExpectedException
from oslo_utils import importutils, timeutils

from tests.services.placement import TOKEN

CONF = nova.conf.CONF
STOCK = "nova.scheduler.manager.SchedulerManager"
OURS = "placement_sched.openstack.nova.SchedulerManager"
AVX = "HW_CPU_X86_AVX2"
FILTERS = [
    "ComputeFilter",
    "AggregateInstanceExtraSpecsFilter",
    "AggregateMultiTenancyIsolation",
    "ImagePropertiesFilter",
    "ComputeCapabilitiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "SameHostFilter",
    "DifferentHostFilter",
    "PciPassthroughFilter",
    "NUMATopologyFilter",
]
_CELL_TABLES = [
    *(f"instance_{part}" for part in ("system_metadata", "info_caches", "extra", "id_mappings")),
    *("instances", "compute_nodes", "services"),
]
_NOVA_CONF = """
[DEFAULT]
transport_url = fake:/
my_ip = 127.0.0.1
host = scheduler
service_down_time = 100000
state_path = {folder}
[database]
connection = sqlite:///{folder}/cell1.db
sqlite_synchronous = false
[api_database]
connection = sqlite:///{folder}/api.db
sqlite_synchronous = false
[oslo_messaging_notifications]
driver = noop
[placement]
auth_type = admin_token
token = {token}
endpoint = http://127.0.0.1:{port}
endpoint_override = http://127.0.0.1:{port}
[scheduler]
max_placement_results = 100000
[filter_scheduler]
enabled_filters = {filters}
"""


def new_id():
    return str(uuid.uuid4())


def numa_topology(cores, memory, used=0):
    """Two equal cells, as a compute node's record holds them."""
    half = cores // 2
    cells = [
        objects.NUMACell(
            id=n,
            socket=n,
            cpuset=set(range(half * n, half * n + half)),
            pcpuset=set(),
            memory=memory // 2,
            cpu_usage=0,
            memory_usage=used // 2,
            pinned_cpus=set(),
            siblings=[{c, c + 1} for c in range(half * n, half * n + half, 2)],
            mempages=[objects.NUMAPagesTopology(size_kb=4, total=memory * 128, used=0, reserved=0)],
        )
        for n in (0, 1)
    ]
    return objects.NUMATopology(cells=cells)._to_json()


class Cloud:
    def __init__(self, folder, placement):
        self.placement, self.folder = placement, folder
        self.conf_file = Path(folder, "nova.conf")
        self.conf_file.write_text(
            _NOVA_CONF.format(
                folder=folder, port=placement.port, token=TOKEN, filters=",".join(FILTERS)
            )
        )
        config.parse_args(["test"], default_config_files=[str(self.conf_file)])
        api_models.BASE.metadata.create_all(api_db.get_engine())
        self.context, self.cells = context.get_admin_context(), []
        for name in ("cell1", "cell2"):
            cell = objects.CellMapping(
                self.context,
                uuid=new_id(),
                name=name,
                transport_url="none:/",
                database_connection=f"sqlite:///{folder}/{name}.db",
            )
            cell.create()
            self.cells.append(cell)
            cell_models.BASE.metadata.create_all(self.engine(cell))
        self.client = report.report_client_singleton()
        self.nodes, self.cell_of, self.managers = {}, {}, []
        self._topologies = {}
        # Without dates, Placement fails to list new hosts beside one that has had a claim.
        self.dates_providers = True

    def in_cell(self, cell):
        with context.target_cell(self.context, cell) as targeted:
            return targeted

    def engine(self, cell):
        return cell_db.get_engine(context=self.in_cell(cell))

    def clear(self):
        """Remove every host, instance, aggregate and manager."""
        self.placement.clear()
        self.dates_providers = True
        for cell in self.cells:
            with self.engine(cell).begin() as db:
                for table in _CELL_TABLES:
                    db.exec_driver_sql(f"delete from {table}")
        with api_db.get_engine().begin() as db:
            for table in ("host_mappings", "aggregate_hosts", "aggregate_metadata", "aggregates"):
                db.exec_driver_sql(f"delete from {table}")
        self.nodes, self.cell_of, self.managers = {}, {}, []

    def add_host(
        self,
        name,
        *,
        cores=64,
        memory=262144,
        disk=4000,
        used=(0, 0, 0),
        traits=(),
        cell=0,
        numa=True,
        service=None,
        **record,
    ):
        """`used` is cores, MB and GB. `service` and `record` override columns."""
        node, cell = new_id(), self.cells[cell]
        self.nodes[name], self.cell_of[name] = node, cell
        if numa and (cores, memory) not in self._topologies:
            self._topologies[cores, memory] = numa_topology(cores, memory)
        service_row = {
            "uuid": new_id(),
            "host": name,
            "binary": "nova-compute",
            "topic": "compute",
            "version": objects.service.SERVICE_VERSION,
            "last_seen_up": timeutils.utcnow(),
        }
        node_row = {
            "uuid": node,
            "host": name,
            "hypervisor_hostname": name,
            "vcpus": cores,
            "memory_mb": memory,
            "local_gb": disk,
            "vcpus_used": used[0],
            "memory_mb_used": used[1],
            "local_gb_used": used[2],
            "free_ram_mb": memory - used[1],
            "free_disk_gb": disk - used[2],
            "hypervisor_type": "QEMU",
            "hypervisor_version": 8002000,
            "cpu_info": "{}",
            "host_ip": "127.0.0.1",
            "supported_instances": json.dumps([["x86_64", "kvm", "hvm"]]),
            "metrics": "[]",
            "numa_topology": self._topologies[cores, memory] if numa else None,
            "cpu_allocation_ratio": 4.0,
            "ram_allocation_ratio": 1.0,
            "disk_allocation_ratio": 1.0,
            "mapped": 1,
            "updated_at": timeutils.utcnow().replace(microsecond=0),  # as MySQL keeps it
        }
        with self.engine(cell).begin() as db:
            db.execute(cell_models.Service.__table__.insert(), service_row | (service or {}))
            db.execute(cell_models.ComputeNode.__table__.insert(), node_row | record)
        with api_db.get_engine().begin() as db:
            mapping = {"host": name, "cell_id": cell.id}
            db.execute(api_models.HostMapping.__table__.insert(), mapping)
        self._add_provider(name, ((cores, 4), (memory, 1), (disk, 1)), used, traits)
        return name

    def _add_provider(self, name, inventories, used, traits):
        """Straight into Placement's tables: its API would take minutes for a thousand hosts."""
        node = self.nodes[name]
        connection = sqlite3.connect(self.placement.folder / "placement.db")
        with contextlib.closing(connection), connection as db:
            db.execute("pragma synchronous = off")
            key = db.execute(
                "insert into resource_providers(uuid, name, generation, created_at)"
                " values(?, ?, 1, ?)",
                (node, name, "2026-01-01 00:00:00" if self.dates_providers else None),
            ).lastrowid
            db.execute("update resource_providers set root_provider_id = id where id = ?", (key,))
            for cls, (total, ratio), amount in zip(
                ("VCPU", "MEMORY_MB", "DISK_GB"), inventories, used, strict=True
            ):
                number = os_resource_classes.STANDARDS.index(cls)
                if total:
                    db.execute(
                        "insert into inventories(resource_provider_id, resource_class_id, total,"
                        " reserved, min_unit, max_unit, step_size, allocation_ratio)"
                        " values(?, ?, ?, 0, 1, ?, 1, ?)",
                        (key, number, total, total, ratio),
                    )
                if amount:
                    db.execute(
                        "insert into allocations(resource_provider_id, consumer_id,"
                        " resource_class_id, used) values(?, ?, ?, ?)",
                        (key, node, number, amount),
                    )
            db.executemany(
                "insert into resource_provider_traits(trait_id, resource_provider_id)"
                " select id, ? from traits where name = ?",
                [(key, trait) for trait in ("COMPUTE_NODE", "OWNER_NOVA", *traits)],
            )

    def add_aggregate(self, hosts, *, in_placement=False, **metadata):
        aggregate = objects.Aggregate(self.context, name=new_id(), metadata=metadata)
        aggregate.create()
        with api_db.get_engine().begin() as db:
            for host in hosts:
                row = {"host": host, "aggregate_id": aggregate.id}
                db.execute(api_models.AggregateHost.__table__.insert(), row)
        aggregate = objects.Aggregate.get_by_id(self.context, aggregate.id)
        for manager in self.managers:
            manager.update_aggregates(self.context, [aggregate])
        for host in hosts if in_placement else ():
            self.client.aggregate_add_host(self.context, aggregate.uuid, rp_uuid=self.nodes[host])
        return aggregate

    def node(self, host):
        return objects.ComputeNode.get_by_uuid(self.in_cell(self.cell_of[host]), self.nodes[host])

    def service(self, host):
        return objects.Service.get_by_compute_host(self.in_cell(self.cell_of[host]), host)

    def start(self, path, *, reports=True):
        """A manager. With `reports`, every host has told it of its instances."""
        manager = importutils.import_object(path)
        manager.init_host(None)
        if reports:
            self._wait_for_start_up()
            for host in self.nodes:
                # An update from an unknown host is taken as whole only if it has two instances.
                ghosts = objects.InstanceList(
                    objects=[objects.Instance(uuid=new_id()) for _ in "ab"]
                )
                manager.update_instance_info(self.context, host, ghosts)
                for ghost in ghosts:
                    manager.delete_instance_info(self.context, host, ghost.uuid)
        self.managers.append(manager)
        return manager

    def _wait_for_start_up(self):
        """Nova loads its lists of instances in the background."""
        if RELEASE < 34:
            return time.sleep(0.05 + len(self.nodes) / 500)
        factory = importlib.import_module("nova.thread_pool_factory")
        executor = factory.get_executor(factory.ExecutorType.DEFAULT)
        while executor.queue_size or executor.get_num_idle_workers() < executor.num_workers:
            time.sleep(0.01)
        return None

    def spec(
        self, cpu=2, memory=4096, disk=20, *, extra=None, image=None, hints=None, group=None, **more
    ):
        """`group` is a policy, its hosts, its members and perhaps its rules."""
        flavor = objects.Flavor(
            id=1,
            flavorid="1",
            name="small",
            vcpus=cpu,
            memory_mb=memory,
            root_gb=disk,
            ephemeral_gb=0,
            swap=0,
            rxtx_factor=1.0,
            vcpu_weight=0,
            disabled=False,
            is_public=True,
            description=None,
            extra_specs=extra or {},
        )
        image = objects.ImageMeta.from_dict({"properties": image or {}})
        if group:
            policy, hosts, members, *rules = group
            group = objects.InstanceGroup(
                uuid=new_id(),
                policy=policy,
                policies=[policy],
                rules=rules[0] if rules else {},
                hosts=list(hosts),
                members=list(members),
            )
        spec = objects.RequestSpec.from_components(
            self.context,
            new_id(),
            image,
            flavor,
            hardware.numa_get_constraints(flavor, image),
            objects.InstancePCIRequests(requests=[]),
            {"scheduler_hints": hints or {}},
            group,
            None,
            project_id="ours",
            user_id="someone",
        )
        spec.is_bfv = False
        for name, value in more.items():
            setattr(spec, name, value.obj_clone() if hasattr(value, "obj_clone") else value)
        return spec

    def select(self, manager, spec, uuids=None):
        """Each instance's selections, or the `NoValidHost`."""
        try:
            return manager.select_destinations(
                self.context,
                spec_obj=spec,
                instance_uuids=uuids or [spec.instance_uuid],
                return_objects=True,
                return_alternates=True,
            )
        except ExpectedException as wrapper:  # how a manager hands a refusal to its RPC server
            assert wrapper.exc_info[0] is exception.NoValidHost
            return wrapper.exc_info[1]

    def release(self, *uuids):
        for each in uuids:
            self.client.delete_allocation_for_instance(self.context, each, force=True)

    def boot(self, host, spec, **system_metadata):
        """What the compute service records and announces once it has the instance."""
        node = self.node(host)
        node.vcpus_used += spec.vcpus
        node.memory_mb_used += spec.memory_mb
        node.free_ram_mb -= spec.memory_mb
        node.local_gb_used += spec.root_gb
        node.free_disk_gb -= spec.root_gb
        node.stats = {**node.stats, "num_instances": int(node.stats.get("num_instances", 0)) + 1}
        node.save()
        instance = objects.Instance(
            self.in_cell(self.cell_of[host]),
            uuid=spec.instance_uuid,
            host=host,
            node=host,
            compute_id=node.id,
            project_id="ours",
            user_id="someone",
            system_metadata=system_metadata,
        )
        instance.create()
        for manager in self.managers:
            if manager.host_manager.track_instance_changes:
                announced = objects.InstanceList(objects=[instance])
                manager.update_instance_info(self.context, host, announced)
        return instance.uuid


def record_weights(stock):
    """A list that gets each host's weight, by name, whenever Nova's own manager weighs hosts."""
    rounds, weigh = [], stock.host_manager.get_weighed_hosts

    def record(hosts, spec):
        weighed = weigh(hosts, spec)
        rounds.append({each.obj.host: each.weight for each in weighed})
        return weighed

    stock.host_manager.get_weighed_hosts = record
    return rounds
