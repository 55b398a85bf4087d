"""One call from start to end: choose and claim a host for each instance, or leave no claim."""

import logging
from collections.abc import Sequence
from typing import Any

from nova import exception, objects
from nova.compute import utils as compute_utils
from nova.i18n import _
from oslo_log import log

from placement_sched.openstack.nova import internals, refusals
from placement_sched.openstack.nova.claims import Claims
from placement_sched.openstack.nova.providers import VERSION
from placement_sched.openstack.nova.ranking import HostRanking
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.support.wording import listed

LOG = log.getLogger(__name__)


class DestinationSelection:
    def __init__(
        self, manager: Any, context: Any, request: NovaRequest, ranking: HostRanking, claims: Claims
    ) -> None:
        self._manager, self._context = manager, context
        self._request, self._ranking, self._claims = request, ranking, claims
        # The hosts where the present instance's claim has failed.
        self._lost: list[int] = []
        self._unanswered = False

    def run(self, instance_uuids: Sequence[str], alternates: int) -> list[list[Any]]:
        """Nova's `Selection` objects for each instance, or its `NoValidHost`."""
        self._request.begin(0, instance_uuids[0])
        self._notify("start")
        if len(instance_uuids) == 1:
            selections = [self._place_one(alternates)]
        else:
            selections = self._place_many(instance_uuids, alternates)
        self._notify("end")
        return selections

    def _place_one(self, alternates: int) -> list[Any]:
        """The claim comes last: it cannot be undone, since an evacuation's includes its source."""
        while True:
            row = self._next_host()
            others = self._ranking.alternates(row, alternates, self._lost)
            selections = [self._selection(each) for each in (row, *others)]
            if self._claim(row):
                return selections

    def _place_many(self, instance_uuids: Sequence[str], alternates: int) -> list[list[Any]]:
        request, chosen = self._request, []
        request.keep_first_spec()
        try:
            for index, uuid in enumerate(instance_uuids):
                request.begin(index, uuid)
                self._lost, self._unanswered = [], False
                while not self._claim(row := self._next_host()):
                    pass
                chosen.append(self._selection(row))
                request.take(row)
            others = [
                self._ranking.alternates(row, alternates, request.taken) for row in request.taken
            ]
            return [
                [first, *map(self._selection, rows)]
                for first, rows in zip(chosen, others, strict=True)
            ]
        except BaseException:
            # The present instance is included, as its claim may have landed without an answer.
            self._claims.release(self._context, instance_uuids[: request.index + 1])
            raise

    def _next_host(self) -> int:
        row = self._ranking.best(self._lost)
        if row is None:
            if LOG.isEnabledFor(logging.INFO):
                LOG.info("%s", "\n".join(self._story()), instance_uuid=self._request.resource.id)
            raise exception.NoValidHost(reason=_("There are not enough hosts available."))
        return row

    def _claim(self, row: int) -> bool:
        request, state = self._request, self._request.nova_state(row)
        if not (claimed := self._claims.claim(request, row)):
            self._unanswered |= claimed is None
            self._lost.append(row)
            return False
        if request.offers:
            request.offers.note_claim(state.uuid)
            for group in request.spec.requested_resources or ():
                mappings = state.allocation_candidates[0]["mappings"]
                group.provider_uuids = mappings[group.requester_id]
        internals.consume(self._manager, state, request.spec)
        return True

    def _selection(self, row: int) -> Any:
        state, offers = self._request.nova_state(row), self._request.offers
        candidate = (state.allocation_candidates[0], VERSION) if offers else ()
        return objects.Selection.from_host_state(state, *candidate)

    def _notify(self, phase: str) -> None:
        spec = self._request.spec
        payload = {"request_spec": spec.to_legacy_request_spec_dict()}
        self._manager.notifier.info(
            self._context, f"scheduler.select_destinations.{phase}", payload
        )
        compute_utils.notify_about_scheduler_action(
            context=self._context, request_spec=spec, action="select_destinations", phase=phase
        )

    def _story(self) -> list[str]:
        request = self._request
        subject = f"no valid host for {request.resource.id}"
        if self._unanswered:
            lines = [f"{subject}: Placement did not answer a claim"]
        elif self._lost:
            hosts = listed(request.record(row).name for row in self._lost)
            lines = [f"{subject}: Placement refused the claim on every host that passed: {hosts}"]
        else:
            lines = refusals.story(self._ranking.chain, request)
        if request.index:
            lines.append(f"  this was instance {request.index + 1}; those before it are given back")
        return lines
