"""`headroom`, `consolidate`, `make-room` and `pack` on the command line."""

import json

import pytest

from placement_sched import load_cluster
from placement_sched.planning import load_plan
from tests.planning.capacity.kit import card, with_gpus
from tests.planning.kit import apart, cluster, vm

DOCUMENT = cluster("a", "b", "c", *(vm(f"{name}1", name, 4) for name in "abc"), vm("w", None, 2))


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(with_gpus(DOCUMENT)))
    return path


@pytest.mark.parametrize(
    ("command", "code", "text"),
    [
        ("headroom", 0, "4 GiB memory 5 5 memory"),
        ("headroom a1 --survive 0", 0, "room for 9 more of 4 GiB memory"),
        ("headroom --memory 4G --add-host a", 0, "room for 9 more"),
        ("headroom --memory 4G --without a", 0, "room for 1 more"),
        ("headroom --memory 16G", 1, "Next:"),
        ("headroom --memory 4G --want 5", 0, "with no new host"),
        ("headroom --memory 4G --want 6", 1, "1 short"),
        ("headroom --memory 4G --want 14 --host-size a", 1, "buy 3 hosts like a"),
        ("headroom --memory 20G --want 1 --host-size memory=32G", 1, "buy 2 hosts"),
        ("headroom --memory 20G --want 1 --host-size a", 1, "No number of hosts like a"),
        ("headroom --memory 0", 2, "is zero"),
        ("headroom --want 3", 2, "give a size too"),
        ("headroom --memory 4G --host-size a", 2, "--want"),
        ("headroom --memory 4G --want 1 --host-size z", 2, "unknown host"),
        ("headroom --memory 4G --want 9 --host-size a,count=2", 2, "leave out the count"),
        ("headroom a1 --cpu 1", 2, "or flags"),
        ("headroom --by rack", 2, "no host has the label"),
        ("consolidate", 0, "1 host of 3 can then be switched off"),
        ("consolidate --survive 2", 0, "No host was found"),
        ("consolidate --survive 3", 1, "does not survive"),
        ("make-room --memory 16G", 0, "new-1 then fits on"),
        ("make-room w", 0, "w fits already"),
        ("make-room --memory 17G", 1, "impossible: no moves can make room"),
        ("make-room", 2, "give a size"),
        ("make-room a1", 2, "already placed"),
        ("pack", 0, "1 of 1 resource fit on 1 host"),
        ("pack --memory 6G --count 4", 0, "on 2 hosts, the fewest possible"),
        ("pack --memory 6G --count 50", 1, "and 41 more"),
        ("pack --count 4", 2, "give a size too"),
        ("pack w w", 2, "repeated"),
        ("pack --exclude z", 2, "unknown host"),
    ],
)
def test_answers(cli, source, command, code, text):
    name, *rest = command.split()
    before = source.read_text()
    outcome = cli(name, source, *rest)
    assert outcome.code == code
    assert text in " ".join((outcome.out + outcome.err).split())
    assert source.read_text() == before


def test_json_says_how_many_hosts_to_buy(cli, source):
    flags = "--memory 4G --want 14 --host-size a --format json"
    answer = json.loads(cli("headroom", source, *flags.split()).out)
    assert (answer["count"], answer["hosts_to_buy"], answer["then"]["count"]) == (5, 3, 14)


def test_a_consolidation_can_be_saved(cli, source, tmp_path):
    cli("consolidate", source, "--survive", 0, "--output", tmp_path / "plan.json")
    assert len(load_plan(tmp_path / "plan.json").emptied) == 2


def test_a_batch_file_is_packed_by_its_rules_and_saved(cli, source, tmp_path):
    batch, saved = tmp_path / "batch.json", tmp_path / "after.json"
    resources = [vm(key, None, needs=card(0.6)) for key in "pqr"]
    batch.write_text(json.dumps({"resources": resources, "rules": [apart("p", "q")]}))

    outcome = cli("pack", source, "--batch", batch, "--save", saved, "--format", "json")

    answer, after = json.loads(outcome.out), {r.id: r for r in load_cluster(saved).resources}
    assert answer["placements"] == {key: after[key].host for key in "pqr"}
    assert answer["assignments"] == {k: {"card": [*after[k].assignment["card"]]} for k in "pqr"}
    assert after["p"].host != after["q"].host


def test_half_a_batch_is_not_saved(cli, source, tmp_path):
    outcome = cli(
        "pack", source, "--memory", "12G", "--count", 4, "--save", tmp_path / "after.json"
    )
    assert outcome.code == 1
    assert not (tmp_path / "after.json").exists()


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        ([], "not a batch"),
        (DOCUMENT, "only resources and rules"),
        ({"resources": [vm("w", None)]}, "has w already"),
        ({"resources": [{"id": "p", "demand": {"memory": "lots"}}]}, "resources[0].demand"),
    ],
)
def test_bad_batch_files(cli, source, tmp_path, batch, words):
    (path := tmp_path / "batch.json").write_text(json.dumps(batch))
    outcome = cli("pack", source, "--batch", path)
    assert outcome.code == 2
    assert "batch.json" in outcome.err
    assert words in outcome.err
