"""Small documents, and a source whose answer a test can change."""

from placement_sched import Cluster
from placement_sched.service.placing import parse_request


def host(name, **more):
    return {"name": name, "capacity": {"memory": "10GiB"}, **more}


def guest(key, gib=8, **more):
    return {"id": key, "demand": {"memory": f"{gib}GiB"}, **more}


def ask(service, key, gib=8, **more):
    [answer] = service.place_each([parse_request(guest(key, gib, **more))])
    return answer


def place(service, key, gib=8):
    return ask(service, key, gib).status


class Live:
    def __init__(self, hosts="a", *guests):
        self.document = {"hosts": [*map(host, hosts)], "resources": list(guests)}
        self.guests = self.document["resources"]

    def identity(self):
        return "the one cluster"

    def observe(self):
        return Cluster.from_dict(self.document)
