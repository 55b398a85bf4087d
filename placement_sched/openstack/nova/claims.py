"""Make claims in Placement, and see that those of a failed request are given back."""

import collections
import contextlib
from collections.abc import Iterable
from typing import Any

from keystoneauth1.exceptions import ClientException
from nova import exception
from nova.scheduler import utils as nova_utils
from nova.scheduler.client import report
from oslo_log import log

from placement_sched.openstack.nova import internals
from placement_sched.openstack.nova.providers import VERSION
from placement_sched.openstack.nova.request import NovaRequest

LOG = log.getLogger(__name__)


class Claims:
    """Threads share it."""

    def __init__(self) -> None:
        self._unreleased = collections.deque[str]()

    def claim(self, request: NovaRequest, row: int) -> bool | None:
        """Claim a host's first candidate for the present instance. None means no answer."""
        if request.offers is None:
            return True  # a rebuild stays where it is, and has its allocation
        spec, candidate = request.spec, request.nova_state(row).allocation_candidates[0]
        client = report.report_client_singleton()

        def put(through: Any) -> bool | None:
            arguments = (spec, spec.instance_uuid, candidate, VERSION)
            return nova_utils.claim_resources(request.context, through, *arguments)  # type: ignore[no-any-return]

        # Nova first reads what the instance holds, which is nothing unless it is being evacuated
        # from a host that it must ignore. Should it hold something, Placement refuses the claim.
        if not spec.ignore_hosts:
            with contextlib.suppress(exception.AllocationUpdateFailed):
                return put(internals.for_new_consumers(client))
        return put(client)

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
