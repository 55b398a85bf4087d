"""The real Cinder scheduler, in memory. Service look-ups are left out, which favours it."""

import importlib
import importlib.util
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any


def installed() -> bool:
    return importlib.util.find_spec("cinder") is not None


def decider(
    reports: Mapping[str, dict[str, Any]],
    requests: Sequence[tuple[int, dict[str, str]]],
    filters: list[str],
    weighers: list[str],
) -> Callable[[int], str]:
    """`decide(n)` filters, weighs and consumes for request `n`, and names the pool."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    objects = importlib.import_module("cinder.objects")
    objects.register_all()
    importlib.import_module("cinder.common.config")
    context = importlib.import_module("cinder.context")
    host_manager = importlib.import_module("cinder.scheduler.host_manager")
    host_manager.CONF([], project="cinder", default_config_files=[], default_config_dirs=[])

    services = SimpleNamespace(objects=[])
    objects.ServiceList.get_all = staticmethod(lambda *_, **__: services)
    manager = host_manager.HostManager()
    reported = datetime(2025, 1, 1, tzinfo=UTC).replace(tzinfo=None)
    for backend, capabilities in reports.items():
        service = objects.Service(
            host=backend,
            cluster_name=None,
            availability_zone="az1",
            topic="cinder-volume",
            binary="cinder-volume",
            disabled=False,
            frozen=False,
            updated_at=datetime(2100, 1, 1, tzinfo=UTC),
        )
        services.objects.append(service)
        for _ in range(2):  # the second report ends its start-up mode
            manager.update_service_capabilities("volume", backend, capabilities, None, reported)
    caller = context.RequestContext(user_id="u", project_id="p")
    states = list(manager.get_all_backend_states(caller))

    def decide(n: int) -> str:
        size, extra_specs = requests[n]
        kind = {"extra_specs": extra_specs}
        spec = {
            "volume_id": "v",
            "volume_properties": {"size": size},
            "availability_zones": ["az1"],
        }
        ask = {"request_spec": spec, "size": size, "volume_type": kind, "resource_type": kind}
        passed = manager.get_filtered_backends(states, ask, filters)
        best = manager.get_weighed_backends(passed, ask, weighers)[0].obj
        best.consume_from_volume({"size": size})
        return str(best.backend_id)

    return decide
