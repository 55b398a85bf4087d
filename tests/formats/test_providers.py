"""Providers, needs and assignments in documents."""

import pytest

from placement_sched import Host, Resource, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Quorum

DOCUMENT = """\
hosts:
  - name: g1
    capacity: {cpu: 64}
    providers:
      - {name: numa0, capacity: {cpu: 32, memory: 256G}}
      - {name: numa1, capacity: {cpu: 32, memory: 256G}}
      - {name: gpu0, parent: numa0, capacity: {gpu: 1}, traits: [A100]}
  - {name: g2, votes: 2}
providers:
  - {name: ceph, capacity: {disk: 100T}, hosts: [g1]}
quorum: {extra_votes: 0}
resources:
  - id: train
    needs:
      cell: {demand: {cpu: 16, memory: 64G}}
      card: {demand: {gpu: 0.5}, requires: [A100], within: cell}
      root: {demand: {disk: 200G}}
    host: g1
    assignment: {cell: [numa0], card: [gpu0], root: [ceph]}
"""


def read(tmp_path, text=DOCUMENT):
    (tmp_path / "c.yaml").write_text(text)
    return load_cluster(tmp_path / "c.yaml")


@pytest.mark.parametrize("name", ["out.yaml", "out.json"])
def test_sums_are_filled_in_and_not_written_out(tmp_path, name):
    cluster = read(tmp_path)
    assert cluster.hosts[0].capacity == {"cpu": 64, "memory": 512 << 30, "gpu": 1}
    assert cluster.resources[0].demand == {
        "cpu": 16,
        "memory": 64 << 30,
        "gpu": 0.5,
        "disk": 200 << 30,
    }
    assert cluster.quorum == Quorum(extra_votes=0)
    save_cluster(cluster, tmp_path / name)
    again = load_cluster(tmp_path / name)
    assert again == cluster and again.to_dict()["hosts"][0]["capacity"] == {"cpu": 64}


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("parent: numa0", "parent: numa9", 7, "provider 'numa9' is not listed; did you mean"),
        ("name: numa0,", "name: numa0, parent: gpu0,", 5, "'numa0' would lie under itself"),
        ("name: numa1", "name: numa0", 6, "provider 'numa0' is repeated"),
        ("name: numa1", "name: ceph", 6, "provider 'ceph' is repeated"),
        ("name: numa1", "name: numa1, hosts: [g2]", 6, "goes in the cluster's own 'providers'"),
        ("hosts: [g1]", "hosts: [g3]", 10, "host 'g3' is not listed"),
        ("hosts: [g1]", "hosts: [g1], parent: numa0", 10, "lies under no other"),
        ("hosts: [g1]", "hosts: [g2]", 19, "g1 has no provider 'ceph'"),
        ("within: cell", "within: card", 16, "need 'card' would lie under itself"),
        ("within: cell", "within: sell", 16, "did you mean 'cell'"),
        ("{gpu: 0.5}", "{gpu: 0}", 16, "must be above zero"),
        ("{gpu: 0.5}", "{gpu: 2}", 19, "needs 2 gpu, and gpu0 has 1 in all"),
        ("requires: [A100]", "requires: [H100]", 19, "gpu0 lacks H100"),
        ("requires: [A100]", "count: 2", 19, "needs 2 providers, not 1"),
        ("requires: [A100]", "count: 65", 16, "from 1 to 64"),
        ("cell: [numa0]", "cell: [numa1]", 19, "gpu0 does not lie under a provider of need 'cell'"),
        ("card: [gpu0]", "card: [numa0]", 19, "numa0 lacks A100"),
        ("card: [gpu0]", "cart: [gpu0]", 19, "no such need; did you mean 'card'"),
        ("root: [ceph]", "root: [numa0]", 19, "numa0 offers no disk"),
        ("host: g1", "demand: {cpu: 8}", 18, "its needs add up to 16 cpu, not 8"),
        ("host: g1", "ha: true", 19, "only a resource with a host can have one"),
    ],
)
def test_a_mistake_is_located(tmp_path, old, new, line, message):
    with pytest.raises(InvalidInput, match=f"c.yaml: line {line}: .*{message}"):
        read(tmp_path, DOCUMENT.replace(old, new, 1))


def test_limits():
    one = {"demand": {"gpu": 1}}
    with pytest.raises(InvalidInput, match="limit of 256 providers"):
        Host("h", providers=[{"name": f"p{n}"} for n in range(257)])
    with pytest.raises(InvalidInput, match="limit of 32 needs"):
        Resource("r", needs={f"n{n}": one for n in range(33)})
    with pytest.raises(InvalidInput, match="limit of 64 providers for one resource"):
        Resource("r", needs={name: one | {"count": 33} for name in "ab"})


@pytest.mark.parametrize(
    "call",
    [
        lambda: Host(),
        lambda: Host("h", colour=1),
        lambda: Host("h", {}, "online"),
        lambda: Host("h", name="i"),
    ],
)
def test_a_wrong_call_of_a_constructor_is_a_type_error(call):
    with pytest.raises(TypeError):
        call()
