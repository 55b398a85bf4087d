"""What the source could not see, and which losses that leaves in doubt."""

from collections.abc import Collection, Sequence

import numpy as np

from placement_sched.cluster.ha_manager import HaManager
from placement_sched.model import Gap
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import displaced
from placement_sched.planning.problem.reasons import CHECK_PERMISSIONS
from placement_sched.support.wording import listed

_WHEN_DOWN = {
    "offline": "repair first",
    "unknown": "its state is unknown, so wait until it is back or has been recovered from",
}


class BlindSpots:
    """`hosts` may hold more than they show. Each method returns the doubts, in words."""

    def __init__(
        self, layout: Layout, gaps: Sequence[Gap] | None, manager: HaManager | None
    ) -> None:
        """Without `gaps`, everything is taken to be as it looks."""
        self._layout = layout
        self._gaps = [] if gaps is None else [*gaps, *_missing_figures(layout)]
        self._running = set(layout.names_of(np.flatnonzero(~layout.in_state("offline"))))
        self._room = [g for g in self._gaps if g.about == "room" and g.concerns(self._running)]
        self.hosts = np.zeros(len(layout.names), np.bool_)
        for gap in self._room:
            self.hosts |= layout.among(gap.hosts or layout.names)
        down = np.flatnonzero(layout.in_state("offline", "unknown")).tolist()
        # What is still to be recovered from a host that is down needs room on the others.
        self._waiting = [
            host
            for host in (down if gaps is not None else ())
            if any(not manager or manager.manages(each) for each, _ in displaced(layout, host))
        ]
        # A silent host may hold more than it is known to, and that would need room as well.
        silent = layout.in_state("unknown") & (gaps is not None)
        names = set(layout.names_of(np.flatnonzero(silent)))
        self._of_all = [gap.text for gap in self._room if gap.concerns(names)]
        if not manager and (unread := layout.names_of(np.flatnonzero(silent & layout.unsized))):
            self._of_all.append(f"no state or figures for {listed(unread)}; {CHECK_PERMISSIONS}")

    def __bool__(self) -> bool:
        return bool(self._gaps or self._waiting or self._of_all)

    def of_loss(self, lost: Collection[int], ids: set[str]) -> list[str]:
        """Those about the lost hosts and the resources that they held, wherever these go."""
        layout, names = self._layout, set(self._layout.names_of(lost)) & self._running
        doubts = [
            gap.text for gap in self._gaps if gap.concerns(names if gap.about == "room" else ids)
        ]
        for state, advice in _WHEN_DOWN.items():
            waiting = [h for h in self._waiting if h not in lost and layout.hosts[h].state == state]
            if down := listed(layout.names_of(waiting)):
                doubts.append(f"what is still on {down} needs room too: {advice}")
        return doubts + self._of_all

    def of_room(self) -> list[str]:
        """Those of a failover that counts on the room of any of `hosts`."""
        return [gap.text for gap in self._room]

    def of_choices(self, ids: set[str]) -> list[str]:
        """Those that hide where a manager, which weighs all hosts, sends these resources."""
        online = set(self._layout.names_of(np.flatnonzero(self._layout.online)))
        return [
            gap.text
            for gap in self._gaps
            if gap.about != "data" and gap.concerns(online if gap.about == "room" else ids)
        ]


def _missing_figures(layout: Layout) -> list[Gap]:
    found = []
    if hosts := layout.names_of(np.flatnonzero(layout.online & layout.unsized)):
        found.append(
            Gap(f"no state or figures for {listed(hosts)}; {CHECK_PERMISSIONS}", hosts=hosts)
        )
    up = set(layout.names_of(np.flatnonzero(layout.in_state("online", "maintenance"))))
    unsized = [m for u in layout.units for m in u.members if m.demand_unknown and m.host in up]
    if unsized := [m for m in unsized if layout.count_stopped or m.state != "stopped"]:
        text = f"no size for {listed(m.id for m in unsized)}; {CHECK_PERMISSIONS}"
        found.append(Gap(text, hosts=sorted({m.host or "" for m in unsized})))
    return found
