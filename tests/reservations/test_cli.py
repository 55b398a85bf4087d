import shlex

import pytest

from placement_sched import load_cluster, save_cluster
from tests.reservations.support import Cloud

DAY = "--start '2030-01-02 00:00' --duration 1d"


@pytest.fixture
def path(tmp_path):
    cloud = Cloud()
    cloud.manager.report_host("c", labels={"gpus": 4})
    save_cluster(cloud.manager.snapshot(), tmp_path / "cluster.yaml")
    return tmp_path / "cluster.yaml"


@pytest.fixture
def lease(cli, path):
    """Run `lease ACTION CLUSTER ...` at the start of 2030, and keep any change."""

    def run(line):
        action, *rest = shlex.split(line)
        save = () if action in ("list", "next-free") else ("--save", path)
        return cli("lease", action, path, "--now", "2030-01-01", *save, *rest)

    return run


def test_a_file_changes_only_with_save(cli, path):
    before = path.read_bytes()
    done = cli("lease", "create", path, "run", "--duration", "1h", "--hosts", "2")
    assert (done.code, path.read_bytes()) == (0, before)
    assert "2 hosts: a, b" in done.out and "nothing was saved" in done.err


def test_a_store_is_written_to(cli, path):
    url = f"sqlite:///{path.parent}/state.db"
    save_cluster(load_cluster(path), url)
    done = cli("lease", "create", url, "run", "--duration", "1h", "--hosts", "3")
    assert (done.code, done.err) == (0, "")
    assert cli("place", url, "--cpu", "1").code == 1
    assert cli("lease", "delete", url, "run").out == "deleted lease 'run'\n"
    assert load_cluster(url).leases == ()


def test_create_takes_flags_and_json(lease):
    done = lease(
        f"create run {DAY} --slots 2 --cpu 1 --memory 2G --affinity true --properties 'gpus >= 2' "
        """--properties '["<", "$vcpus", 9]' --reservation '{"type": "hosts", "max": 5}' """
        "--format json"
    ).json["lease"]
    assert (done["end"], done["status"]) == ("2030-01-03T00:00:00Z", "pending")
    first, second = done["reservations"]
    assert first["properties"] == ["and", [">=", "$gpus", "2"], ["<", "$vcpus", "9"]]
    assert (first["hosts"], second["hosts"]) == (["c", "c"], ["a", "b"])


def test_a_refusal_offers_a_window(lease):
    lease(f"create first {DAY} --hosts 3")
    words = lease(f"create late {DAY} --hosts 1")
    data = lease(f"create late {DAY} --hosts 1 --format json")
    assert (words.code, data.code) == (1, 1)
    assert "fits is 2030-01-03 00:00 to 2030-01-04 00:00" in words.out
    assert data.json["earliest"]["start"] == "2030-01-03T00:00:00Z"
    found = lease("next-free --duration 1d1m --hosts 1")
    assert (found.code, found.out) == (0, "2030-01-03 00:00 to 2030-01-04 00:01 UTC\n")
    never = lease("next-free --duration 1h --hosts 4 --format json")
    assert (never.code, never.json) == (1, {"earliest": None})


def test_update_and_swap(lease, path):
    lease(f"create run {DAY} --hosts 1")
    assert lease("update run --hosts 2 --extend 6h").out.endswith("a, b\nadded b\n")
    assert lease("swap run a").out.endswith("added c\nremoved a\n")
    lease("create small --duration 2h --slots 1 --cpu 1 --memory 1G")
    assert "1 slot of 2 cpu and 1 GiB memory" in lease("update small --cpu 2 --now 2029-12-01").out
    assert lease("update small --cpu 3").code == 1
    assert load_cluster(path).leases[0].to_dict()["end"] == "2030-01-03T06:00:00Z"


def test_update_makes_room(lease):
    lease("create run --duration 1d --hosts 1")
    lease(f"create next {DAY} --slots 1 --cpu 1")
    assert lease("update run --extend 1h").code == 1
    done = lease("update run --extend 1h --make-room")
    assert "lease 'next' made room: added b; removed a" in done.out


def test_list_draws_a_timeline(lease):
    assert lease("list").out == "no leases\n"
    lease("create 'one\x1b[2J' --duration 1d --hosts 1")
    lease(f"create two {DAY} --slots 2 --cpu 1")
    header, one, two, _ = lease("list --now 2030-01-02").out.splitlines()
    assert one.endswith("█" * 12 + "·" * 12) and two.endswith("·" * 12 + "▒" * 12)
    assert header.index("v") == two.index("▒") and "\x1b" not in one
    assert "█" * 24 + "▒" * 24 in lease("list --by-host").out


def test_tick_moves_leases_on(lease):
    lease("create run --duration 2h --hosts 1")
    events = lease("tick --now 2030-01-02 --format json").json["events"]
    assert [event["kind"] for event in events] == ["start", "before_end", "end"]
    assert lease("tick --now 2030-01-02").out == "nothing is due\n"
    assert lease("list --format json").json == {"leases": []}
    assert "terminated" in lease("list --all").out


MISTAKES = {
    "ambiguous date": ("create x --start 03/04/2030 --duration 1h --hosts 1", "is ambiguous"),
    "past start": ("create x --start 2020-01-01 --duration 1h --hosts 1", "is in the past"),
    "span without a unit": ("create x --duration 90 --hosts 1", "--duration: expected a span"),
    "no span": ("create x --duration 0m --hosts 1", "must be above zero"),
    "no end": ("create x --hosts 1", "--end"),
    "nothing asked for": (f"create x {DAY}", "say what to reserve"),
    "both kinds": (f"create x {DAY} --hosts 1 --slots 1", "whole hosts or of slots"),
    "no size": (f"create x {DAY} --slots 1", "slots need a size"),
    "min above max": (f"create x {DAY} --min 3 --max 2", "3 is above max"),
    "unknown property": (f"create x {DAY} --hosts 1 --properties gpu=1", "did you mean 'gpus'"),
    "no value": (f"create x {DAY} --hosts 1 --properties gpus>=", "--properties: expected"),
    "no such operator": (f"create x {DAY} --hosts 1 --properties gpus=>1", "--properties: "),
    "broken JSON": (f"create x {DAY} --reservation '{{'", "--reservation: "),
    "unknown lease": ("delete rnu", "did you mean 'run'"),
    "no change": ("update run", "nothing to change"),
    "which reservation": ("update run --max 2", "say which reservation"),
    "unknown reservation": ("update run --reservation r --max 2", "not in lease 'run'"),
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(lease, path, line, message):
    lease(f"""create run {DAY} --hosts 1 --reservation '{{"type": "hosts"}}'""")
    before = path.read_bytes()
    done = lease(line)
    assert (done.code, done.out, path.read_bytes()) == (2, "", before)
    assert message in done.err and done.err.count("\n") == 1
