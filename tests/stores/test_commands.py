"""Every command, with a store as its cluster."""

from pathlib import Path

import pytest

from placement_sched import load_cluster
from placement_sched.storage import StorageScheduler
from tests.stores.helpers import ids, sql

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.yaml"
READERS = [
    "show {}",
    "check {}",
    "explain {} db",
    "explain {} --cpu 2 --count 3",
    "place {} --cpu 2 --dry-run",
    "migrate {} mail",
    "relocate {} db node3",
    "evacuate {} node1",
    "repair {}",
    "rebalance {} --max-moves 1",
    "resilience {}",
    "apply {} plan.json",
    "report {} --output page.html",
    "convert {} copy.yaml",
    "lease list {}",
    "lease next-free {} --duration 1h --amount 1 --cpu 1",
]


@pytest.fixture
def url(store_url, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("convert", EXAMPLE, store_url).code == 0
    Path("plan.json").write_text(cli("evacuate", store_url, "node1", "--format", "json").out)
    return store_url


def words(command, cluster):
    return [cluster if word == "{}" else word for word in command.split()]


def test_readers_answer_as_for_a_file_and_write_nothing(url, cli):
    log = sql(url, "SELECT * FROM placement_sched_log")
    for command in READERS:
        on_store, on_file = (cli(*words(command, cluster)) for cluster in (url, EXAMPLE))
        assert on_store.code == on_file.code < 2, command
        if not any(word in command for word in ("--cpu", "lease")):  # new ids, and the time
            assert on_store.out == on_file.out, command
    assert sql(url, "SELECT * FROM placement_sched_log") == log


def test_place_writes_and_may_be_repeated(url, cli):
    first, again = (cli("place", url, "--cpu", 2, "--id", "x", "--format", "json") for _ in "12")
    assert first.json == again.json
    assert cli("place", url, "--memory", "60G", "--count", 2).code == 1
    assert ids(load_cluster(url)) == [*ids(load_cluster(EXAMPLE)), "x"]


def test_apply_records_its_moves(url, cli):
    Path("conf").write_text("[placement_sched_apply]\nmove_command = true")
    assert cli("apply", url, "plan.json", "--execute", "--config-file", "conf").code == 0
    cluster = load_cluster(url)
    assert cluster.hosts[0].state == "maintenance"
    assert not [r for r in cluster.resources if r.host == "node1" or r.target]


def test_leases_are_kept(url, cli):
    made = cli("lease", "create", url, "run", "--duration", "1h", "--amount", 2, "--cpu", 1)
    assert made.code == 0, made.err
    (lease,) = load_cluster(url).leases
    assert cli("lease", "delete", url, lease.id).code == 0
    assert load_cluster(url).leases == ()


def test_volumes_are_claimed(url, cli):
    with StorageScheduler.open(url) as storage:
        storage.report("h1@lvm", {"total_capacity_gb": 100, "free_capacity_gb": 100})
    assert [cli("volume", "place", url, "--size", 60).code for _ in "12"] == [0, 1]


def test_convert_replaces_only_on_request(url, cli):
    refused = cli("convert", EXAMPLE, url)
    assert refused.code == 2 and "--replace" in refused.err
    assert cli("convert", EXAMPLE, url, "--replace").code == 0


@pytest.mark.parametrize(
    "command",
    [
        "show {}",
        "place {} --cpu 1",
        "lease create {} run --duration 1h --min 1",
        "lease tick {}",
        "volume place {} --size 1",
    ],
)
def test_a_mistyped_path_is_not_created(command, cli, tmp_path):
    done = cli(*words(command, f"sqlite:///{tmp_path}/typo.db"))
    assert done.code == 2 and "there is no" in done.err
    assert list(tmp_path.iterdir()) == []
