"""Blazar's own search for whole hosts, on SQLite with its foreign keys indexed."""

import importlib.util
import logging
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from unittest import mock


def installed() -> bool:
    return importlib.util.find_spec("blazar") is not None


def searcher(
    folder: str, hosts: Sequence[str], bookings: Sequence[tuple[datetime, datetime, str]]
) -> Callable[[datetime, datetime, int], int]:
    """A function that asks for some hosts in a window, and says how many Blazar found."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    import blazar.config  # noqa: F401 (registers options)
    from blazar import context
    from blazar.db.sqlalchemy import api
    from blazar.manager import service  # noqa: F401 (registers options)
    from blazar.plugins.oshosts import host_plugin
    from oslo_config import cfg
    from oslo_db import options

    options.set_defaults(cfg.CONF)
    cfg.CONF([], project="blazar", default_config_files=[], default_config_dirs=[])
    cfg.CONF.set_override("connection", f"sqlite:///{folder}/blazar.db", "database")
    api.setup_db()
    context.BlazarContext(project_id="p", user_id="u").__enter__()
    _fill(hosts, bookings)
    # The search uses neither, and both would call other services.
    with (
        mock.patch.object(host_plugin, "placement"),
        mock.patch.object(host_plugin, "PhysicalHostMonitorPlugin"),
    ):
        plugin = host_plugin.PhysicalHostPlugin()

    def search(start: datetime, end: datetime, count: int) -> int:
        request = {
            "min": count,
            "max": count,
            "hypervisor_properties": "",
            "resource_properties": "",
        }
        return len(plugin.allocation_candidates(request | _dates(start, end)))

    return search


def _dates(start: datetime, end: datetime) -> dict[str, Any]:
    return {"start_date": start.replace(tzinfo=None), "end_date": end.replace(tzinfo=None)}


def _fill(hosts: Sequence[str], bookings: Sequence[tuple[datetime, datetime, str]]) -> None:
    import sqlalchemy
    from blazar.db.sqlalchemy import facade_wrapper, models

    machine = {
        "vcpus": 64,
        "memory_mb": 262_144,
        "local_gb": 2000,
        "cpu_info": "x",
        "hypervisor_type": "QEMU",
        "hypervisor_version": 1,
        "availability_zone": "az",
        "trust_id": "t",
        "reservable": True,
    }
    numbered = list(enumerate(bookings))
    tables = {
        models.ComputeHost: [
            machine | {"id": name, "hypervisor_hostname": name, "service_name": name}
            for name in hosts
        ],
        models.Lease: [
            {"id": f"l{n}", "name": f"l{n}", "status": "PENDING", **_dates(start, end)}
            for n, (start, end, _) in numbered
        ],
        models.Reservation: [
            {
                "id": f"r{n}",
                "lease_id": f"l{n}",
                "status": "pending",
                "resource_type": "physical:host",
            }
            for n, _ in numbered
        ],
        models.ComputeHostAllocation: [
            {"compute_host_id": host, "reservation_id": f"r{n}"} for n, (_, _, host) in numbered
        ],
    }
    with facade_wrapper.session_for_write() as session:
        for model, rows in tables.items():
            session.execute(model.__table__.insert(), rows)
            for key in model.__table__.foreign_keys:
                table, column = model.__tablename__, key.parent.name
                index = f"create index ix_{table}_{column} on {table}({column})"
                session.execute(sqlalchemy.text(index))
