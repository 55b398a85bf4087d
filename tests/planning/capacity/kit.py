"""Third-party filters, providers and leases for the capacity tests."""

from placement_sched.filters import BaseFilter
from tests.planning.kit import GIB


class AtMostThree(BaseFilter):
    """An easy filter that tells the planners nothing."""

    def host_passes(self, host, request):
        return sum(each.id != request.resource.id for each in host.resources) < 3


class OnlyCool(BaseFilter):
    depends_on = "facts"

    def host_passes(self, host, request):
        return "hot" not in host.labels


def with_gpus(document):
    """Two cards in every host."""
    cards = [{"name": f"gpu{n}", "capacity": {"gpu": 1}} for n in range(2)]
    return document | {"hosts": [host | {"providers": cards} for host in document["hosts"]]}


def with_ceph(document, gib):
    names = [host["name"] for host in document["hosts"]]
    ceph = {"name": "ceph", "capacity": {"disk": gib * GIB}, "hosts": names}
    return document | {"providers": [ceph]}


def leased(document, name):
    """A lease holds this host whole, far in the future."""
    reservation = {"id": "r", "type": "hosts", "min": 1, "max": 1, "hosts": [name]}
    lease = {"id": "l", "name": "later", "start": "2999-01-01 00:00", "end": "2999-01-02 00:00"}
    return document | {"leases": [lease | {"reservations": [reservation]}]}


def card(share):
    return {"card": {"demand": {"gpu": share}}}
