"""How a demand without `needs` meets a host's providers."""

import pytest

from placement_sched import Cluster, Host, HostManager, Provider, Resource, Scheduler
from placement_sched.exceptions import InvalidInput, NoValidHost

CELLS = [
    Provider(f"cell{n}", {"cpu": 8, "memory": size}) for n, size in enumerate(["40G", 0, "24G"])
]
CARDS = [Provider(f"gpu{n}", {"cores": 100, "vram": "24G"}) for n in range(2)]


def scheduler(providers, *resources, others=()):
    return Scheduler(HostManager(Cluster([Host("a", providers=providers), *others], resources)))


def test_cpu_and_memory_float_over_the_cells():
    s = scheduler(CELLS)
    assert s.place(Resource("wide", {"cpu": 20, "memory": "50G"})).assignment == {}
    with pytest.raises(NoValidHost, match="needs 20 GiB memory, 14 GiB free"):
        s.place(Resource("pinned", needs={"cell": {"demand": {"memory": "20G"}}}))


def test_a_stored_assignment_of_plain_memory_holds_until_the_resource_outgrows_it():
    old = Resource("old", {"memory": "24G"}, host="a", assignment={"memory": ["cell2"]})
    s = scheduler(CELLS, old)
    need = {"cell": {"demand": {"memory": "8G"}}}
    assert s.select(Resource("new", needs=need)).assignment == {"cell": ("cell0",)}
    s.resize("old", {"memory": "60G"})
    assert HostManager(s.manager.snapshot()).resource("old").assignment == {}


def test_two_classes_of_one_card_come_from_one_card():
    def job(key, cores, vram, card=None):
        held = {"host": "a", "assignment": {"cores": [card], "vram": [card]}} if card else {}
        return Resource(key, {"cores": cores, "vram": vram}, **held)

    s = scheduler(CARDS, job("busy", 90, "2G", "gpu0"), job("large", 10, "22G", "gpu1"))
    with pytest.raises(NoValidHost, match="vram"):
        s.place(job("new", 50, "12G"))
    assert s.place(job("small", 10, "12G")).assignment == {"cores": ("gpu0",), "vram": ("gpu0",)}


def test_classes_that_a_host_has_only_apart_are_met_apart():
    apart = Host("b", providers=[Provider("x", {"cores": 200}), Provider("y", {"vram": "48G"})])
    decision = scheduler(CARDS, others=[apart]).place(Resource("job", {"cores": 200, "vram": "1G"}))
    assert decision.assignment == {"cores": ("x",), "vram": ("y",)}


def test_any_class_but_cpu_may_be_a_size():
    s = scheduler([Provider("numa0", {"hugepages": "64G"})])
    s.place(Resource("db", {"hugepages": "48GiB"}))
    with pytest.raises(NoValidHost, match="needs 32 GiB hugepages, 16 GiB free"):
        s.place(Resource("next", {"hugepages": "32G"}))
    with pytest.raises(InvalidInput, match="counted in cores"):
        Resource("x", {"cpu": "4G"})
    with pytest.raises(InvalidInput, match=r"over the limit of 8\.19 TiB hugepages"):
        Resource("x", {"hugepages": "9T"})
