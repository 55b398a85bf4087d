"""A real Cinder scheduler over SQLite and in-process RPC, with no volume service behind it."""

import copy
from unittest import mock

from cinder import context, objects, rpc, service  # noqa: F401 - registers options
from cinder.common import config  # noqa: F401 - registers options
from cinder.scheduler import manager
from cinder.scheduler.weights import capacity, volume_number  # noqa: F401 - registers options
from cinder.volume.rpcapi import VolumeAPI
from oslo_config import cfg

from placement_sched.storage.opts import GROUP, OPTS
from tests.openstack.cinder.release import api, models

STOCK = "cinder.scheduler.filter_scheduler.FilterScheduler"
OURS = "placement_sched.openstack.cinder.Scheduler"
CINDER_CONF = """
[DEFAULT]
transport_url = fake:/
my_ip = 127.0.0.1
service_down_time = 100000
state_path = {folder}
{default}
[database]
connection = sqlite:///{folder}/cinder.db
sqlite_synchronous = false
[oslo_concurrency]
lock_path = {folder}
[oslo_messaging_notifications]
driver = test
{sections}
"""


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.configure()
        cfg.CONF.register_opts(OPTS, group=GROUP)
        rpc.init(cfg.CONF)
        models.BASE.metadata.create_all(api.get_engine())
        self.context = context.RequestContext("u", "p", is_admin=True)
        self.plain_type = self.volume_type("plain")

    def configure(self, sections="", **options):
        """Write cinder.conf, with these options under [DEFAULT], and read it."""
        default = "\n".join(f"{key} = {value}" for key, value in options.items())
        path = self.folder / "cinder.conf"
        path.write_text(CINDER_CONF.format(folder=self.folder, default=default, sections=sections))
        cfg.CONF([], project="cinder", default_config_files=[str(path)], default_config_dirs=[])

    def reset(self):
        self.configure()
        with api.get_engine().begin() as connection:
            for model in (models.Worker, models.Snapshot, models.Volume, models.Service):
                connection.execute(model.__table__.delete())

    def volume_type(self, name, **extra_specs):
        kind = objects.VolumeType(self.context, name=name, extra_specs=extra_specs, projects=[])
        kind.update({"is_public": True, "description": ""})
        kind.create()
        return kind

    def service(self, host, zone="az1", cluster=None):
        row = objects.Service(
            self.context,
            host=host,
            cluster_name=cluster,
            binary="cinder-volume",
            topic="cinder-volume",
            availability_zone=zone,
            report_count=1,
            rpc_current_version=VolumeAPI.RPC_API_VERSION,
            object_current_version=objects.base.OBJ_VERSIONS.get_current(),
        )
        row.create()
        return row

    def volume(self, size=1, **more):
        volume = objects.Volume(self.context, size=size, project_id="p", user_id="u")
        volume.update({"status": "creating", "attach_status": "detached"})
        volume.update({"volume_type_id": self.plain_type.id, "availability_zone": "az1", **more})
        volume.create()
        return volume

    def spec_of(self, volume):
        """The request that Cinder's API makes for a new volume."""
        properties = {"size": volume.size, "qos_specs": None, "metadata": {}}
        return objects.RequestSpec(
            volume_id=volume.id,
            volume=volume,
            volume_type=self.plain_type,
            snapshot_id=None,
            image_id=None,
            availability_zones=[volume.availability_zone],
            volume_properties=objects.VolumeProperties(**properties),
        )

    def scheduler(self, driver=OURS, **reports):
        """A manager that has had these reports: pools by name, for the service `NAME@be`."""
        scheduler = manager.SchedulerManager(scheduler_driver=driver)
        scheduler._startup_delay, scheduler.driver.volume_rpcapi = False, mock.Mock()
        for machine, pools in reports.items():
            if not api.service_get_all(self.context, host=f"{machine}@be"):
                self.service(f"{machine}@be")
            self.report(scheduler, f"{machine}@be", listing(pools))
        return scheduler

    def report(self, scheduler, host, report, cluster=None, at=None):
        # Cinder writes into the report.
        report = copy.deepcopy(report)
        scheduler.driver.update_service_capabilities("volume", host, report, cluster, at)

    def create(self, scheduler, size=1, properties=None):
        """Schedule a new volume, and return its pool or None."""
        volume = self.volume(size)
        scheduler.create_volume(
            self.context,
            volume,
            request_spec=self.spec_of(volume),
            filter_properties=properties or {},
        )
        return objects.Volume.get_by_id(self.context, volume.id).host


def listing(pools):
    return {"pools": [{"pool_name": name, **pool} for name, pool in pools.items()]}


def space(free=100, **more):
    return {"total_capacity_gb": 1000, "free_capacity_gb": free, **more}


def spec(size=1, extra_specs=None, **more):
    """A request in the plain form that every call but `create_volume` gets."""
    volume_type = {"name": "type", "extra_specs": extra_specs or {}}
    return {
        "volume_id": "v",
        "volume_type": volume_type,
        "volume_properties": {"size": size},
    } | more
