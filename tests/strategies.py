"""Small clusters for property tests, drawn piece by piece so that failures shrink."""

from hypothesis import strategies as st

from placement_sched import Affinity, AntiAffinity, Cluster, Host, HostAffinity, Resource

NAMES = [f"h{n}" for n in range(12)]


def demands():
    return st.fixed_dictionaries(
        {"cpu": st.integers(0, 4), "memory": st.integers(1, 6).map("{}G".format)}
    )


@st.composite
def clusters(draw, most_hosts=12):
    names = draw(st.permutations(NAMES))[: draw(st.integers(1, most_hosts))]
    hosts = [
        Host(
            name,
            {"cpu": draw(st.sampled_from([4, 8])), "memory": draw(st.sampled_from(["8G", "16G"]))},
            state=draw(st.sampled_from(["online"] * 4 + ["maintenance"])),
            labels={"hot": draw(st.sampled_from(["no", "yes"])), "rack": draw(st.integers(0, 2))},
        )
        for name in names
    ]
    resources = [
        Resource(f"r{n}", demand, host=draw(st.sampled_from(names)))
        for n, demand in enumerate(draw(st.lists(demands(), min_size=1, max_size=8)))
    ]
    priorities = draw(st.dictionaries(st.sampled_from(names), st.integers(0, 2), min_size=1))
    rules = [
        Affinity("near", ["r0", "r1"], strict=draw(st.booleans())),
        AntiAffinity("far", ["r0", "r2", "new"], across="rack", strict=draw(st.booleans())),
        HostAffinity("home", ["r0", "new"], hosts=priorities, strict=False),
    ]
    return Cluster(hosts, resources, [rule for rule in rules if draw(st.booleans())])
