import pytest

from placement_sched import Affinity, AntiAffinity, Cluster, Host, HostAffinity, Resource
from placement_sched.exceptions import InvalidInput
from placement_sched.proxmox import ignored_rules

HOSTS = [Host("a"), Host("b"), Host("c", state="offline")]


def together(name, members, **more):
    return Affinity(name, list(members), **more)


def apart(name, members, **more):
    return AntiAffinity(name, list(members), **more)


def home(name, members, hosts, **more):
    return HostAffinity(
        name, list(members), hosts if isinstance(hosts, dict) else list(hosts), **more
    )


CASES = {
    "sound": ([together("t", "12"), apart("n", "134"), home("h", "1", "ab")], None, ""),
    "one member": ([together("t", "1"), home("h", "1", "a")], "too-few-resources", "t"),
    "larger than the cluster": ([apart("n", "1234")], "more-resources-than-hosts", "n"),
    "two homes": ([home("g", "12", "a"), home("h", "2", "a")], "resource-in-two-host-rules", "gh"),
    "disabled rules take no part": (
        [home("g", "1", "a"), home("h", "1", "b", enabled=False)],
        None,
        "",
    ),
    "split through a chain": (
        [together("s", "12"), together("t", "23"), apart("n", "13")],
        "together-and-apart",
        "nst",
    ),
    "a bridge fuses nothing": (
        [together("r", "14"), together("s", "23"), together("t", "34"), apart("n", "24")],
        None,
        "",
    ),
    "priorities take other homes along": (
        [apart("n", "12"), home("g", "1", {"a": 2, "b": 1}), home("h", "2", "c")],
        "mixed-priorities",
        "ghn",
    ),
    "equal priorities": ([together("t", "12"), home("g", "1", {"a": 2, "b": 2})], None, ""),
    "a group with two homes": (
        [together("t", "12"), home("g", "1", "a"), home("h", "2", "a")],
        "group-in-two-host-rules",
        "ght",
    ),
    "too narrow, even if not strict": (
        [apart("n", "12"), home("h", "12", "a", strict=False)],
        "too-few-allowed-hosts",
        "hn",
    ),
    "avoiding leaves the others": ([apart("n", "12"), home("h", "12", "a", avoid=True)], None, ""),
    "avoiding too many": (
        [apart("n", "12"), home("h", "12", "ab", avoid=True)],
        "too-few-allowed-hosts",
        "hn",
    ),
    "not Proxmox's kind": (
        [apart("n", "1234", strict=False), apart("m", "1234", max_per_domain=2)],
        None,
        "",
    ),
}


@pytest.mark.parametrize(("rules", "cause", "names"), CASES.values(), ids=CASES)
def test_causes(rules, cause, names):
    assert ignored_rules(Cluster(HOSTS, [], rules)) == {name: [cause] for name in names}


def test_members_by_label():
    resources = [Resource(str(n), labels={"app": "web"}) for n in range(4)]
    rules = [AntiAffinity("web", match={"app": "web"}), Affinity("db", match={"app": "db"})]
    assert ignored_rules(Cluster(HOSTS, resources, rules)) == {
        "db": ["too-few-resources"],
        "web": ["more-resources-than-hosts"],
    }


def test_it_takes_a_cluster():
    with pytest.raises(InvalidInput, match="expected a Cluster"):
        ignored_rules({"rules": []})
