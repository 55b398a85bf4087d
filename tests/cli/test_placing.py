"""`place` and its neighbours, with providers and with `--survive`."""

import pytest

from placement_sched import Cluster, Host, Resource, load_cluster, save_cluster
from placement_sched.cli import show
from tests.report.samples import with_providers


@pytest.fixture
def gpus(tmp_path):
    save_cluster(with_providers(), tmp_path / "gpus.yaml")
    return tmp_path / "gpus.yaml"


def test_needs_are_assigned_shown_and_saved(cli, gpus):
    needs = ["--need", "cell:cpu=2", "--need", "card: gpu=0.5, requires=A100, within=cell"]
    assert "Providers on g1: cell: numa0; card: gpu1" in cli("explain", gpus, *needs).out
    assert "cell: numa0; card: gpu1" in cli("place", gpus, *needs).out
    (placed,) = cli("place", gpus, *needs, "--format=json", "--save", gpus).json["placements"]
    assert placed["assignment"] == {"cell": ["numa0"], "card": ["gpu1"]}
    assert load_cluster(gpus).resources[-1].assignment["card"] == ("gpu1",)
    refused = cli("place", gpus, "--need", "gpu=0.6")
    assert (refused.code, "show --providers" in refused.out) == (1, True)


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        (["gpu"], "--need: expected KEY=VALUE"),
        (["card:"], "must be above zero"),
        (["gpu=1", "gpu=2"], "'gpu' is given twice"),
        (["card:gpu=1,within=cell"], "need 'cell' is not listed"),
        (["gpu=1,count=0"], "count: expected a whole number"),
    ],
)
def test_a_bad_need_is_refused(cli, gpus, needs, message):
    done = cli("place", gpus, *(f"--need={need}" for need in needs))
    assert (done.code, message in done.err) == (2, True), done.err


def test_show_lists_providers(cli, gpus, monkeypatch):
    said = " ".join(cli("show", gpus, "--resources").out.split())
    assert "60% 0.6 / 1 1 A100" in said and "card: gpu0; root: ceph" in said
    data = cli("show", gpus, "--format=json").json
    assert [(each["name"], each["used"]) for each in data["providers"]] == [
        ("ceph", {"disk": 1 << 40})
    ]
    assert [each["name"] for each in data["hosts"][0]["providers"]] == ["numa0", "gpu0", "gpu1"]
    monkeypatch.setattr(show, "_FEW_PROVIDERS", 2)
    assert "gpu1" not in cli("show", gpus).out and "gpu1" in cli("show", gpus, "--providers").out


def test_a_host_with_providers_can_be_replaced_by_its_like(cli, gpus):
    done = cli("show", gpus, "--resources", "--add-host", "g1", "--without", "g1", "--format=json")
    (train,) = done.json["resources"]
    assert (done.code, train["host"], train["assignment"]["root"]) == (0, "new-host-1", ["ceph"])


@pytest.mark.parametrize(("count", "code"), [(1, 0), (3, 0), (4, 1), (1_000_000, 1)])
def test_survive_keeps_room_for_a_loss(cli, tmp_path, count, code):
    hosts = [Host(name, {"memory": "8G"}) for name in "ab"]
    save_cluster(
        Cluster(hosts, [Resource("x", {"memory": "2G"}, host="a")]), path := tmp_path / "c.json"
    )
    done = cli("place", path, "--memory", "2G", "--count", count, "--survive", 1, "--save", path)
    assert (done.code, len(load_cluster(path).resources)) == (code, 1 if code else 1 + count)
    assert (f"3 of {count:,} would fit" in done.out) == bool(code)
    assert cli("resilience", path).code == 0


@pytest.fixture
def full(tmp_path):
    guests = [
        Resource(key, {"memory": "4G"}, host="a", priority=priority)
        for key, priority in {"spot": -1, "batch": 2}.items()
    ]
    save_cluster(Cluster([Host("a", {"memory": "8G"})], guests), tmp_path / "full.json")
    return tmp_path / "full.json"


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("place --memory 4G", 1, "it would fit on a, by evicting spot of priority -1"),
        ("place --memory 4G", 1, "with --preempt"),
        ("place --memory 8G --priority 2", 1, "lower priority would not help"),
        ("place --memory 4G --priority -1 --preempt", 1, "would not help"),
        ("place --memory 4G --priority 1 --preempt", 0, "in the way of new-1, of priority 1"),
        ("explain --memory 8G --priority 3 --preempt", 0, "evicting spot of priority -1, batch"),
        ("place --memory 4G --priority 1.5", 2, "--priority"),
        ("place --memory 4G --priority high", 2, "--priority"),
    ],
)
def test_the_answer_says_who_would_be_evicted(cli, full, flags, code, words):
    command, *rest = flags.split()
    done = cli(command, full, *rest)
    assert done.code == code
    assert words in " ".join((done.out + done.err).split())


def test_the_evicted_are_saved_without_a_host(cli, full):
    done = cli("place", full, "--memory=4G", "--preempt", "--save", full, "--format=json")
    assert done.json["placements"][0]["evicted"] == ["spot"]
    hosts = {each.id: each.host for each in load_cluster(full).resources}
    assert hosts == {"spot": None, "batch": "a", "new-1": "a"}
