"""The strict rules that a world may have: each as the package is told it, and as the judge sees it.

`broken_by` is asked when we promise a guest a host, or send it there. `others` are the guests that
take room and that we answer for. Where the truth has been in motion, a rule gives us the benefit
of the doubt.
"""

from placement_sched import Affinity, AntiAffinity, DisruptionBudget, Quota, Spread


class Apart:
    stated = AntiAffinity("apart", match={"app": "db"})

    def broken_by(self, world, guest, node, others):
        rivals = [e.id for e in others if e.app == "db" and node.name in (e.host, e.target)]
        return guest.app == "db" and rivals and f"{rivals} is there"


class Shards:
    stated = AntiAffinity("shards", match={"app": "job"}, across="zone", between="shard")

    def broken_by(self, world, guest, node, others):
        if guest.app != "job" or world.stays_in_its_zone(guest, node):
            return None
        rivals = [
            each.id
            for each in others
            if each.app == "job" and each.shard != guest.shard and not each.target
            if world.nodes[each.host].zone == node.zone
        ]
        return rivals and f"{rivals} is in that zone"


class Gang:
    """A gang may change its zone as a whole, but not without a member that is pinned."""

    stated = Affinity("gang", match={"app": "batch"}, across="zone")

    def broken_by(self, world, guest, node, others):
        is_new = guest.id not in world.guests
        anchors = [e.id for e in others if e.app == "batch" and (is_new or e.pinned)]
        stranger = guest.app == "batch" and not world.ever_in(node.zone, "batch")
        return stranger and anchors and f"{anchors} is in another zone"


class Even:
    stated = Spread("even", match={"app": "web"}, across="zone", max_skew=1)

    def broken_by(self, world, guest, node, others):
        if guest.app != "web" or world.stays_in_its_zone(guest, node):
            return None
        rest = [each for each in world.nodes.values() if each.zone != node.zone]
        if all(each.tainted or each.name in world.ever_out for each in rest):
            return None  # a zone without an open host does not count
        at_rest = (e for e in others if e.app == "web" and not e.target)
        here = 1 + sum(world.nodes[e.host].zone == node.zone for e in at_rest)
        there = len(world.ever_in({"z0": "z1", "z1": "z0"}[node.zone], "web") - {guest.id})
        return here - there > 1 and f"{here} here, and at most {there} in the other zone"


class Share:
    stated = Quota("share", match={"app": "job"}, limit={"memory": "24GiB"})

    def broken_by(self, world, guest, node, others):
        total = guest.gib + sum(each.gib for each in others if each.app == "job")
        return guest.app == "job" and guest.id not in world.guests and total > 24 and f"{total} GiB"


class Budget:
    """Web servers cannot move live. The world asks about this rule whenever we interrupt one."""

    stated = DisruptionBudget("budget", match={"app": "web"}, max_unavailable=1)

    def broken_by(self, world, guest, node, others):
        return None


BUDGET = Budget()
RULES = [Apart(), Shards(), Gang(), Even(), Share(), BUDGET]
