"""Against a real Placement."""

import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import (
    AntiAffinity,
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.exceptions import (
    InvalidInput,
    NoValidHost,
    OutcomeUnknown,
    Refused,
    ServiceError,
)
from placement_sched.filters import BaseFilter
from placement_sched.storage import StorageScheduler
from placement_sched.support import progress
from tests.services import free_port
from tests.services.placement import TOKEN, keystone_for
from tests.services.postgres import Relay

# The SDK warns itself about its own defaults.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Support for InfluxDB"),
    pytest.mark.xdist_group("placement"),
]

READ, WRITE = "placement://test", "placement://test?write=true"
ZONE = "aaaaaaaa-0000-4000-8000-000000000000"


def vm(cpu=1, **fields):
    return Resource(str(uuid.uuid4()), {"cpu": cpu}, **fields)


def writes_since(placement, mark):
    return [request for request in placement.requests()[mark:] if not request.startswith("GET")]


@pytest.fixture
def pair(placement):
    return placement.provider("a", VCPU=4), placement.provider("b", VCPU=4)


@pytest.fixture
def writer(placement):
    with HostManager.open(WRITE) as manager:
        yield Scheduler(manager)


def test_providers_and_consumers_read_as_a_cluster(placement):
    node = placement.provider(
        "node",
        traits=["HW_CPU_X86_AVX2"],
        aggregates=[ZONE],
        VCPU={"total": 8, "reserved": 2, "allocation_ratio": 16.0},
        MEMORY_MB={"total": 4096, "reserved": 512, "allocation_ratio": 1.5},
        DISK_GB=100,
    )
    placement.provider("off", traits=["COMPUTE_STATUS_DISABLED"], VCPU=1)
    consumer = placement.claim({node: {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 10}})
    steps = []
    with progress.listening(lambda _, done, total: steps.append((done, total))):
        cluster = load_cluster(READ)
    assert cluster.hosts[0] == Host(
        "node",
        {"cpu": 8, "memory": "4G", "disk": "100G"},
        reserved={"cpu": 2, "memory": "512M"},
        overcommit={"cpu": 16, "memory": 1.5, "disk": 1},
        traits=["HW_CPU_X86_AVX2"],
        labels={"uuid": node, f"aggregate/{ZONE}": "true"},
    )
    assert cluster.hosts[1].state == "maintenance"
    demand = {"cpu": 2, "memory": "1G", "disk": "10G"}
    assert cluster.resources == (Resource(consumer, demand, host="node"),)
    assert steps == [(1, 2), (2, 2)]


def test_an_empty_cloud_is_an_empty_cluster(placement):
    assert load_cluster(READ) == Cluster()


def test_a_provider_without_inventory_is_no_gap_in_what_is_known(placement, pair, cli):
    placement.provider("bare")
    placement.claim({pair[0]: {"VCPU": 1}})
    done = cli("resilience", READ, "--format", "json")
    assert (done.json["status"], "permissions" in done.err) == ("safe", False)


def test_a_tree_is_one_host_and_claims_find_the_child_with_room(placement, writer):
    root = placement.provider("node", VCPU=8)
    small = placement.provider("gpu0", parent=root, VGPU=1)
    large = placement.provider("gpu1", parent=root, VGPU={"total": 1, "allocation_ratio": 2.0})
    gpus = [Resource(str(uuid.uuid4()), {"cpu": 1, "VGPU": 1}) for _ in range(4)]
    writer.place_all(gpus[:3])
    assert [placement.usage(gpu)["VGPU"] for gpu in (small, large)] == [1, 2]
    assert [host.name for host in writer.manager.snapshot().hosts] == ["node"]
    with pytest.raises(NoValidHost):
        writer.place(gpus[3])


def test_shared_disk_stays_put_and_limits_where_its_consumer_goes(placement, writer):
    a, b = (placement.provider(name, aggregates=[ZONE], VCPU=4) for name in "ab")
    placement.provider("far", VCPU=64)
    shares = {"traits": ["MISC_SHARES_VIA_AGGREGATE"], "aggregates": [ZONE]}
    ceph = placement.provider("ceph", **shares, DISK_GB=1000)
    consumer = placement.claim({a: {"VCPU": 1}, ceph: {"DISK_GB": 20}})
    assert {host: check.allowed for host, check in writer.motion_info(consumer).items()} == {
        "b": True,
        "far": False,
    }
    writer.move(consumer)
    writer.manager.finish_move(consumer)
    assert placement.allocations(consumer) == {b: {"VCPU": 1}, ceph: {"DISK_GB": 20}}


def test_a_consumer_on_two_hosts_is_charged_on_both_and_pinned(placement, pair):
    consumer = placement.claim({pair[0]: {"VCPU": 1}, pair[1]: {"VCPU": 2}})
    found = {r.id: (r.host, r.demand["cpu"], r.mobility) for r in load_cluster(READ).resources}
    assert found == {f"{consumer}@a": ("a", 1, "pinned"), f"{consumer}@b": ("b", 2, "pinned")}


def test_novas_hosts_promise_nothing_and_book_no_move(placement, cli):
    hosts = [placement.provider(name, traits=["COMPUTE_NODE"], VCPU=8) for name in "ab"]
    server = placement.claim({hosts[0]: {"VCPU": 2}})
    for words in (("evacuate", "a"), ("headroom", "--cpu", "1"), ("resilience",)):
        answer = cli(words[0], "placement://test", *words[1:])
        assert answer.code == 1 and "openstack://test" in answer.out + answer.err, answer
    with HostManager.open("placement://test?write=true") as manager, pytest.raises(Refused):
        manager.update_resource(server, target="b")
    assert placement.usage(hosts[1]) == {"VCPU": 0}


def test_an_inventory_with_ratio_zero_takes_nothing(placement):
    placement.provider("node", VCPU={"total": 4, "allocation_ratio": 0})
    with pytest.raises(NoValidHost):
        Scheduler(HostManager(load_cluster(READ))).place(vm())


def test_nothing_is_written_unless_the_url_asks(placement, pair, cli):
    consumer, mark = placement.claim({pair[0]: {"VCPU": 1}}), len(placement.requests())
    with HostManager.open(READ) as manager:
        before = manager.snapshot()
        for attempt in (
            lambda: Scheduler(manager).place(vm()),
            lambda: Scheduler(manager).move(consumer),
            lambda: manager.release(consumer),
            lambda: manager.set_host_state("a", "maintenance"),
        ):
            with pytest.raises(InvalidInput, match=r"read-only.*\?write=true"):
                attempt()
        assert manager.snapshot() == before
    refused = cli("place", READ, "--cpu", 1)
    assert refused.code == 2 and "write=true" in refused.err and not refused.out
    with pytest.raises(InvalidInput, match="not to Placement"):
        save_cluster(before, WRITE, replace=True)
    assert writes_since(placement, mark) == []


def test_commands_that_read_write_nothing_even_when_allowed(placement, pair, cli):
    consumer, mark = placement.claim({pair[0]: {"VCPU": 1}}), len(placement.requests())
    assert cli("explain", WRITE, "--cpu", 4, "--format", "json").json["host"] == "b"
    moves = cli("evacuate", WRITE, "a", "--format", "json").json["moves"]
    assert [(move["resource"], move["target"]) for move in moves] == [(consumer, "b")]
    assert cli("resilience", WRITE, "--format", "json").json["status"] == "safe"
    assert cli("migrate", WRITE, consumer, "b").code == 0
    assert cli("place", WRITE, "--cpu", 1, "--dry-run").code == 0
    assert writes_since(placement, mark) == []


def test_the_place_command_claims(placement, pair, cli):
    done = cli("place", WRITE, "--cpu", 3, "--count", 2, "--format", "json")
    assert done.code == 0, done.err
    claimed = [placement.allocations(each["resource"]) for each in done.json["placements"]]
    assert claimed == [{pair[0]: {"VCPU": 3}}, {pair[1]: {"VCPU": 3}}]


def test_a_plan_is_applied_only_where_it_can_be_recorded(placement, pair, cli, tmp_path):
    consumer = placement.claim({pair[0]: {"VCPU": 1}})
    plan, conf, moved = (tmp_path / name for name in ("plan.json", "conf", "moved"))
    plan.write_text(cli("evacuate", READ, "a", "--format", "json").out)
    conf.write_text(f"[placement_sched_apply]\nmove_command = touch {moved}")
    refused = cli("apply", READ, plan, "--execute", "--config-file", conf)
    assert (refused.code, "write=true" in refused.err, moved.exists()) == (2, True, False)
    assert cli("apply", WRITE, plan, "--execute", "--config-file", conf).code == 0
    assert placement.allocations(consumer) == {pair[1]: {"VCPU": 1}}
    assert placement.usage(pair[0]) == {"VCPU": 0}


def test_leases_and_storage_have_no_place_there(placement, pair, cli):
    refused = cli("lease", "create", WRITE, "run", "--duration", "1h", "--min", 1)
    assert refused.code == 2 and "cannot hold a lease" in refused.err
    with pytest.raises(InvalidInput, match="not storage"):
        StorageScheduler.open(WRITE)


def test_claim_resize_and_release(placement):
    node = placement.provider("node", VCPU=8, MEMORY_MB=8192, DISK_GB=100)
    resource = Resource(
        str(uuid.uuid4()), {"cpu": 2, "memory": "1G", "disk": "5G"}, labels={"app": "web"}
    )
    with HostManager.open(f"{WRITE}&project_id=blue&consumer_type=JOB") as manager:
        scheduler = Scheduler(manager)
        assert scheduler.place(resource) == scheduler.place(resource)
        answer = placement.call("GET", f"/allocations/{resource.id}")
        assert (answer["project_id"], answer["consumer_type"]) == ("blue", "JOB")
        scheduler.resize(resource.id, {"memory": "2G"})
        assert placement.usage(node) == {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 5}
        assert manager.resource(resource.id).labels == {"app": "web"}
        manager.release(resource.id)
        assert placement.allocations(resource.id) == {}
        assert manager.snapshot().resources == ()


@pytest.mark.parametrize("typed", [True, False], ids=["instance", "from before types"])
@pytest.mark.parametrize(("end", "where"), [("finish_move", 1), ("abort_move", 0)])
def test_a_move_holds_both_ends_and_another_process_can_end_it(
    placement, pair, writer, end, where, typed
):
    consumer = placement.claim({pair[0]: {"VCPU": 3}}, typed=typed)
    writer.move(consumer, "b")
    assert [placement.usage(provider)["VCPU"] for provider in pair] == [3, 3]
    with HostManager.open(WRITE) as other:
        assert other.snapshot().resources == (Resource(consumer, {"cpu": 3}, host="a", target="b"),)
        getattr(other, end)(consumer)
    assert placement.usage(pair[1 - where])["VCPU"] == 0
    answer = placement.call("GET", f"/allocations/{consumer}")
    assert list(answer["allocations"]) == [pair[where]]
    assert answer["project_id"] == "tenant"
    assert answer["consumer_type"] == ("INSTANCE" if typed else "unknown")
    assert writer.manager.snapshot().resources == (
        Resource(consumer, {"cpu": 3}, host="ab"[where]),
    )


def test_catching_up_reads_only_what_changed(placement, pair, writer):
    consumer = placement.claim({pair[0]: {"VCPU": 1}})
    writer.manager.snapshot()
    mark = len(placement.requests())
    writer.manager.snapshot()
    assert placement.requests()[mark:] == ["GET /resource_providers"]
    # This leaves the generation of the old provider as it was.
    placement.claim({pair[1]: {"VCPU": 1}}, consumer)
    assert writer.manager.snapshot().resources == (Resource(consumer, {"cpu": 1}, host="b"),)
    placement.call("DELETE", f"/resource_providers/{pair[0]}")
    assert [host.name for host in writer.manager.snapshot().hosts] == ["b"]


def test_room_that_was_freed_in_silence_is_seen_after_the_interval(placement, pair, configured):
    consumer = placement.claim({pair[0]: {"VCPU": 4}})
    with HostManager.open(READ, configured("placement_sched_store", refresh_interval=0)) as manager:
        placement.call("DELETE", f"/allocations/{consumer}")
        assert manager.snapshot().resources == ()


def test_a_consumer_deleted_in_silence_is_not_brought_back(placement, pair, writer):
    consumer = placement.claim({pair[0]: {"VCPU": 1}})
    writer.manager.snapshot()
    placement.call("DELETE", f"/allocations/{consumer}")
    with pytest.raises(InvalidInput, match="unknown resource"):
        writer.move(consumer, "b")
    assert [placement.usage(provider)["VCPU"] for provider in pair] == [0, 0]


def test_rivals_fill_the_cloud_exactly(placement, pair):
    def fill(_):
        placed = 0
        with HostManager.open(WRITE) as manager, pytest.raises(NoValidHost):
            while True:
                Scheduler(manager).place(vm())
                placed += 1
        return placed

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(fill, range(3))) == 8
    assert [placement.usage(provider)["VCPU"] for provider in pair] == [4, 4]


def test_a_claim_that_loses_its_host_goes_to_another(placement, pair):
    class Rival(BaseFilter):
        came = False

        def filter_hosts(self, hosts, request):
            if not self.came:
                self.came = placement.claim({pair[0]: {"VCPU": 4}})

    with HostManager.open(WRITE) as manager:
        assert Scheduler(manager, filters=[Rival]).place(vm()).host == "b"


def test_rules_and_host_states_bind_this_process_only(placement, pair, writer, caplog):
    manager = writer.manager
    manager.add_rule(AntiAffinity("apart", match={"app": "web"}))
    assert {writer.place(vm(labels={"app": "web"})).host for _ in range(2)} == {"a", "b"}
    with pytest.raises(NoValidHost):
        writer.place(vm(labels={"app": "web"}))
    manager.set_host_state("a", "maintenance")
    assert "only this process knows that a is now maintenance" in caplog.text
    assert writer.place(vm()).host == "b"
    elsewhere = load_cluster(READ)
    assert (elsewhere.rules, elsewhere.hosts[0].state) == ((), "online")


def test_what_placement_cannot_hold_is_refused(placement, writer):
    node = placement.provider("a", VCPU={"total": 8, "max_unit": 4}, MEMORY_MB=64)
    manager, consumer = writer.manager, placement.claim({node: {"VCPU": 1}})
    before, mark = manager.snapshot(), len(placement.requests())
    for error, message, attempt in [
        (InvalidInput, "by UUID", lambda: writer.place(Resource("vm:1", {"cpu": 1}))),
        (InvalidInput, "whole VCPU, not 0.5", lambda: writer.place(vm(0.5))),
        (InvalidInput, "whole MEMORY_MB", lambda: writer.resize(consumer, {"memory": "1.5M"})),
        (InvalidInput, "without demand", lambda: writer.place(vm(0))),
        (InvalidInput, "no stopped", lambda: manager.update_resource(consumer, state="stopped")),
        (InvalidInput, "only read", lambda: manager.add_host(Host("new"))),
        (InvalidInput, "only read", lambda: manager.report_host("a", capacity={"cpu": 9})),
        (Refused, "max_unit", lambda: writer.place_all([vm(), vm(5)])),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert manager.snapshot() == before
    assert writes_since(placement, mark) == []


def test_a_lost_reply_is_settled_by_reading_back(placement, pair, point_sdk_at):
    with Relay(placement.port) as relay:
        point_sdk_at(relay.port)
        with HostManager.open(WRITE) as manager:
            scheduler, first, second = Scheduler(manager), vm(), vm(labels={"app": "web"})
            relay.fail(b"POST /allocations", "reply")
            assert scheduler.place(first).host == "a"
            relay.fail(b"POST /allocations", "reply", stay_down=True)
            with pytest.raises(OutcomeUnknown):
                scheduler.place(second)
            relay.refusing = False
            assert scheduler.place(second).host == "b"
            relay.fail(b"GET /resource_providers", "request")
            assert len(manager.snapshot().resources) == 2
        assert relay.sprung == 3
    assert [placement.usage(provider)["VCPU"] for provider in pair] == [1, 1]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("placement://", "expected placement://CLOUD"),
        ("placement://admin:hunter2@test", "expected placement://CLOUD"),
        ("placement://test?wirte=true", "did you mean 'write'"),
        ("placement://test?token=hunter2", "an option is unknown"),
        ("placement://test?write=perhaps", "write: expected true or false"),
        ("placement://test?write=no&write=yes", "repeated"),
        ("placement://nowhere", "nowhere was not found"),
    ],
)
def test_bad_urls(placement, url, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        load_cluster(url)
    assert "hunter2" not in str(caught.value)


def test_logging_in_with_the_variables_of_an_openrc(placement, pair, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with keystone_for(placement.port, "hunter2") as url:
        login = {"auth_type": "v3password", "auth_url": url, "user_id": "u", "project_id": "p"}
        for name, value in (login | {"password": "hunter2"}).items():
            monkeypatch.setenv(f"OS_{name.upper()}", value)
        with HostManager.open("placement://envvars?write=true&region=here") as manager:
            claimed = Scheduler(manager).place(vm()).resource
        with pytest.raises(ServiceError, match="elsewhere"):
            load_cluster("placement://envvars?region=elsewhere")
        monkeypatch.setenv("OS_PASSWORD", "hunter3")
        with pytest.raises(ServiceError, match="401"):
            load_cluster("placement://envvars")
    answer = placement.call("GET", f"/allocations/{claimed}")
    assert (answer["project_id"], answer["user_id"]) == ("their-project", "logged-in")
    assert "hunter" not in caplog.text and "s3cret" not in caplog.text


def test_failures_are_clear_and_show_no_secret(placement, point_sdk_at, cli, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    here, dead = f"http://127.0.0.1:{placement.port}", free_port()
    login = {"username": "u", "password": "hunter2", "project_id": "p", "user_domain_id": "d"}
    shown = ""
    for message, port, cloud in [
        ("Unable to establish connection", dead, {}),
        ("role", placement.port, {"auth": {"endpoint": here, "token": "guest:hunter2"}}),
        ("HTTP 404", placement.port, {"auth": {"endpoint": f"{here}/x", "token": TOKEN}}),
        (
            "Unable to establish",
            dead,
            {
                "auth_type": "v3password",
                "auth": {"auth_url": f"http://127.0.0.1:{dead}/v3", **login},
            },
        ),
    ]:
        point_sdk_at(port, **cloud)
        with pytest.raises(ServiceError, match=message):
            load_cluster(READ)
        failed = cli("show", READ, "--debug")
        assert failed.code == 3
        shown += failed.err
    broken = tmp_path / "clouds.yaml"
    broken.write_text("clouds: {test: {auth: {password: *hunter2}}}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OS_CLIENT_CONFIG_FILE", str(broken))
        with pytest.raises(InvalidInput, match="was not found"):
            load_cluster(READ)
    assert "cannot be parsed" in caplog.text
    assert "hunter2" not in shown + caplog.text and "s3cret" not in shown + caplog.text
