"""Make claims in Placement, and see that those of a failed request are given back."""

import collections
from collections.abc import Iterable
from typing import Any

from keystoneauth1.exceptions import ClientException
from nova import exception
from nova.scheduler import utils as nova_utils
from nova.scheduler.client import report
from oslo_log import log

from placement_sched.openstack.nova import providers
from placement_sched.openstack.nova.request import NovaRequest

LOG = log.getLogger(__name__)


class Claims:
    """Threads share it."""

    def __init__(self) -> None:
        self._unreleased = collections.deque[str]()

    def claim(self, request: NovaRequest, row: int) -> bool:
        """Claim a host's first allocation candidate for the request's present instance."""
        if request.offers is None:
            return True  # a rebuild stays where it is, and has its allocation
        spec, state = request.spec, request.nova_state(row)
        candidate = state.allocation_candidates[0]
        client, version = report.report_client_singleton(), providers.VERSION
        if not nova_utils.claim_resources(
            request.context, client, spec, spec.instance_uuid, candidate, version
        ):
            return False
        request.cache.take_in_claim(state.uuid, candidate["allocations"][state.uuid]["resources"])
        return True

    def release(self, context: Any, instance_uuids: Iterable[str]) -> None:
        """Give back the claims of instances that will never be built; later, if not now."""
        for uuid in instance_uuids:
            try:
                client = report.report_client_singleton()
                answer = client.delete_allocation_for_instance(context, uuid, force=True)
            except (ClientException, exception.AllocationDeleteFailed):
                answer = None
            if answer is None:
                LOG.warning("Could not give back the claim of %s, and will try again", uuid)
                self._unreleased.append(uuid)

    def retry_releases(self, context: Any) -> None:
        self.release(context, [self._unreleased.popleft() for _ in range(len(self._unreleased))])
