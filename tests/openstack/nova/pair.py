"""Nova's own manager and ours on one cloud, to be asked the same questions."""

import json

from tests.openstack.nova.cloud import OURS, STOCK, new_id, record_weights


def plain(answer):
    """An answer as data that compares: selections with every field, or the refusal's words."""
    if isinstance(answer, Exception):
        return str(answer)
    return [
        [
            {name: getattr(one, name) for name in one.fields}
            | {"allocation_request": json.loads(one.allocation_request)}
            | {"limits": one.limits.obj_to_primitive()["nova_object.data"]}
            for one in selections
        ]
        for selections in answer
    ]


def hosts_in(answer):
    """The host chosen for each instance; none for a refusal."""
    return [] if isinstance(answer, Exception) else [each[0].service_host for each in answer]


def add_hosts(cloud, count=8, **given):
    """Hosts that no weigher ties: h0 has the most free, then h1, and so on."""
    return [cloud.add_host(f"h{n}", used=(n, 1024 * n, 10 * n), **given) for n in range(count)]


class Pair:
    def __init__(self, cloud, **start):
        self.cloud = cloud
        self.stock, self.ours = cloud.start(STOCK, **start), cloud.start(OURS, **start)
        self.weights = record_weights(self.stock)

    def ask(self, manager, count=1, **asked):
        """The manager's answer. Its claims are checked, and then given back."""
        cloud, spec = self.cloud, self.cloud.spec(**asked)
        uuids = [spec.instance_uuid, *(new_id() for _ in range(count - 1))]
        if spec.instance_group:
            spec.instance_group.members += uuids
        answer = cloud.select(manager, spec, uuids)
        expected = [None] * count
        if not isinstance(answer, Exception):
            expected = [json.loads(each[0].allocation_request) for each in answer]
        for uuid, candidate in zip(uuids, expected, strict=True):
            parts = candidate["allocations"] if candidate else {}
            assert cloud.placement.allocations(uuid) == {
                p: n["resources"] for p, n in parts.items()
            }
        cloud.release(*uuids[: len(hosts_in(answer))])
        return answer

    def warm(self):
        """A manager's first request puts Nova's own query. From the second on it may list."""
        self.ask(self.ours, cpu=1, memory=1, disk=1)
        return self

    def agree(self, count=1, **asked):
        """Check that both give the very same answer, and return its hosts."""
        theirs, ours = (self.ask(manager, count, **asked) for manager in (self.stock, self.ours))
        assert hosts_in(ours) == hosts_in(theirs)
        assert plain(ours) == plain(theirs)
        return hosts_in(ours)
