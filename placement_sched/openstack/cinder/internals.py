"""Every private name of Cinder's that we use. Read this first when Cinder has a new release."""

import abc
import functools
from types import SimpleNamespace
from typing import Any

import sqlalchemy
from cinder.scheduler import filter_scheduler
from cinder.scheduler.evaluator import evaluator

try:
    from cinder.db import api as db
    from cinder.db import models
    from cinder.scheduler import sched_utils
except ImportError:  # before Cinder 29
    from cinder import utils as sched_utils
    from cinder.db.sqlalchemy import api as db
    from cinder.db.sqlalchemy import models

VAGUE_CAPACITIES = sched_utils.INFINITE_UNKNOWN_VALUES
capacity_factors = sched_utils.calculate_capacity_factors


class StockScheduler(filter_scheduler.FilterScheduler, abc.ABC):  # type: ignore[misc]
    """Cinder's driver, with the steps that we replace or reuse under names of our own."""

    @abc.abstractmethod
    def choose_for_volume(self, context: Any, spec: Any, properties: Any) -> Any:
        """Claim a pool for a new volume. Return it as a `WeighedHost`, or else None."""

    @abc.abstractmethod
    def choose_for_group(
        self, context: Any, group_spec: Any, specs: Any, group_properties: Any, properties: Any
    ) -> Any:
        """A pool of the backend for a new group, as a `WeighedHost`, or else None."""

    def _schedule(self, context: Any, request_spec: Any, filter_properties: Any = None) -> Any:
        return self.choose_for_volume(context, request_spec, filter_properties)

    def _schedule_generic_group(
        self,
        context: Any,
        group_spec: Any,
        request_spec_list: Any,
        group_filter_properties: Any = None,
        filter_properties_list: Any = None,
    ) -> Any:
        return self.choose_for_group(
            context, group_spec, request_spec_list, group_filter_properties, filter_properties_list
        )

    def count_attempt(self, properties: dict[str, Any], spec: Any) -> None:
        """Note this attempt in `properties`. Past `scheduler_max_attempts`, Cinder raises."""
        self._populate_retry(properties, spec)

    def json_options(self) -> Any:
        """What the file at `scheduler_json_config_location` holds."""
        return self._get_configuration_options()


class HostManagerSteps:
    """The private steps of Cinder's host manager that we call."""

    def __init__(self, manager: Any) -> None:
        steps = manager._choose_backend_weighers, manager._update_backend_state_map  # noqa: SLF001 - no public form
        self._choose_weighers, self._update_backends = steps

    def weigher_classes(self) -> tuple[Any, ...]:
        """The classes that `scheduler_default_weighers` names."""
        return tuple(self._choose_weighers(None))

    def update_backends(self, admin_context: Any) -> None:
        """Read which services are up. The public call for that also lists every pool."""
        self._update_backends(admin_context)


def volumes_by_host(admin_context: Any) -> dict[str, int]:
    """How many volumes each pool holds. Cinder's own call counts one pool at a time."""
    volume = models.Volume
    with db.main_context_manager.reader.using(admin_context):
        count = sqlalchemy.func.count(volume.id)
        query = db.model_query(admin_context, volume.host, count, read_deleted="no")
        return dict(query.group_by(volume.host).all())


@functools.cache
def remember_parsed_functions() -> None:
    """Have Cinder parse each driver function once, where it would parse it for every pool.

    Parsing is nearly all of a function's cost, and the parsed tree holds no variables.
    """
    evaluator._parser = _with_cache(evaluator._def_parser())  # noqa: SLF001 - no public form


def _with_cache(parser: Any) -> SimpleNamespace:
    parse = functools.lru_cache(maxsize=16384)(parser.parse_string)
    return SimpleNamespace(parse_string=parse, parseString=parse)  # the second before Cinder 29
