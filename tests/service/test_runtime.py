"""The service without HTTP: a round, a restart or a second service never frees room in use."""

import os
import threading
import time

import pytest

from placement_sched import Cluster, HostManager
from placement_sched.exceptions import ServiceError
from tests.service.kit import guest, host, place
from tests.services.service import eventually

DRAINING = {"hosts": [host("a", state="maintenance"), host("b")], "resources": []}


class Blind:
    def __init__(self):
        self.moved = []

    def move(self, resource, source, target, mode):
        self.moved.append(resource.id)


def test_a_claim_outlasts_a_record_of_its_resource_that_has_no_host(start):
    service = start({"hosts": [host("a")], "resources": [guest("waiting")]})
    assert place(service, "waiting") == 201
    service.controller.step()
    assert (service.claims.count(), place(service, "other")) == (1, 409)


def test_a_second_start_keeps_moves_under_way_and_maintenance(start):
    first = start({"hosts": [*map(host, "abc")], "resources": [guest("v", host="a")]})
    first.scheduler.move("v", "b")
    first.manager.set_host_state("c", "maintenance")
    first.controller.step()
    second = start()
    assert (second.manager.resource("v").target, place(second, "other")) == ("b", 409)


def test_a_standby_does_not_undo_a_move_that_the_file_cannot_show(start):
    acting = start(DRAINING | {"resources": [guest("v", host="a")]}, Blind())
    standby = start(driver=Blind())
    assert [each.controller.step().status for each in (acting, standby)] == ["acted", "standby"]
    assert (standby.manager.resource("v").host, place(standby, "other")) == ("b", 409)


def test_nothing_moves_on_a_file_that_nobody_writes_any_more(start, tmp_path):
    service = start(DRAINING | {"resources": [guest("v", host="a")]}, driver := Blind())
    os.utime(tmp_path / "c.json", (0, 0))
    result = service.controller.step()
    assert (result.status, driver.moved) == ("waiting", [])
    assert "last written longer than max_age ago" in result.reason


def test_a_claim_is_never_moved(start, tmp_path):
    store = f"sqlite:///{tmp_path}/cluster.db"
    with HostManager.open(store) as manager:
        manager.sync(Cluster.from_dict({"hosts": [host("a"), host("b")]}))
    service = start(driver=(driver := Blind()), source=store)
    assert place(service, "unbuilt") == 201
    service.manager.set_host_state("a", "maintenance")
    assert (service.controller.step().status, driver.moved) == ("waiting", [])


class Slow:
    """Its move lasts until the test ends."""

    def __init__(self):
        self.document = DRAINING | {"resources": [guest("v", 1, host="a")]}
        self.began, self.may_end, self.error = threading.Event(), threading.Event(), None

    def observe(self):
        if self.error:
            raise self.error
        return Cluster.from_dict(self.document)

    def move(self, *arguments):
        self.began.set()
        self.may_end.wait(60)


@pytest.fixture
def during_a_move(start, monkeypatch):
    driver = Slow()

    def begin(interval, **options):
        monkeypatch.setenv("OS_PLACEMENT_SCHED_SERVICE__INTERVAL", str(interval))
        monkeypatch.setattr("placement_sched.service.runtime._UPKEEP_PERIOD", 0.02)
        service = start(driver.document, driver, claim_time=0.05, **options)
        service.start()
        assert driver.began.wait(60)
        return service, driver

    yield begin
    driver.may_end.set()


def test_a_claim_does_not_expire_before_the_next_read(during_a_move):
    service, driver = during_a_move(interval=3600)
    assert place(service, "built") == 201
    driver.document["resources"].append(guest("built", host="b"))
    time.sleep(0.1)  # its time is up, and it awaits a read
    assert place(service, "other") == 409


def test_a_guest_that_is_made_during_a_long_move_is_counted_and_the_move_too(during_a_move):
    service, driver = during_a_move(interval=0.05)
    driver.document["resources"].append(guest("by hand", host="b"))
    eventually(lambda: "by hand" in service.manager)
    assert [place(service, "other", gib) for gib in (2, 1)] == [409, 201]


def test_an_outage_during_a_long_move_ends_placements(during_a_move):
    service, driver = during_a_move(interval=0.05, max_age=1)
    driver.error = ServiceError("no route to host")
    assert "could not be read" in eventually(service.objection)
