"""Each kind of rule from end to end, and on clusters too large to search."""

import itertools
import json

import pytest

from placement_sched import Cluster, Quota, Resource, load_cluster, planning, save_cluster
from placement_sched.audit import audit
from placement_sched.control import maintain
from placement_sched.exceptions import InvalidInput, MoveBlocked, NoValidHost, PluginError
from placement_sched.filters import RuleFilter
from placement_sched.model import Rule
from placement_sched.planning.planners.place_surviving import place_all_surviving
from tests.planning.kit import GIB, apart, cluster, host, keep, scheduler, together, vm
from tests.rules.oracle import rule_of

X = {"app": "x"}


def racks(count, size, gib=16, **fields):
    names = itertools.product("abcdefghijklmnopqrstuvwxyz"[:count], range(size))
    return [host(f"{rack}{n}", gib, labels={"rack": rack}, **fields) for rack, n in names]


def members(*hosts, gib=1, **fields):
    return [vm(f"m{n}", on, gib, labels=X, **fields) for n, on in enumerate(hosts)]


def newcomers(count, gib=1, stem="n", labels=X):
    return [Resource(f"{stem}{n}", {"memory": gib * GIB}, labels=labels) for n in range(count)]


def racks_of(moves):
    return "".join(sorted(move.target[0] for move in moves))


class Mover:
    def move(self, resource, source, target, mode):
        pass


def applied(s, plan):
    """Carry the plan out, and return the errors that `check` then finds."""
    assert plan.status == "complete"
    assert planning.apply(plan, s, Mover()).status == "complete"
    return [finding.message for finding in audit(s) if finding.severity == "error"]


BYSTANDERS = [vm(f"other{n}", f"{'bcdefghij'[n % 9]}{n % 3}", 2) for n in range(45)]
GANG = [*racks(10, 3), *members("a0", "a1", "a2", gib=10), rule_of("gang"), *BYSTANDERS[:9]]


def test_a_gang_whose_rack_is_full_goes_to_another_in_one_wave():
    s = scheduler(cluster(*GANG))
    plan = planning.evacuate(s, ["a0"])
    assert [len(wave) for wave in plan.waves] == [3]
    assert len(set(racks_of(plan.moves))) == 1
    assert "follows its gang to another rack" in plan.moves[-1].reason
    assert applied(s, plan) == []


def test_a_gang_stays_if_bystanders_can_make_room_even_at_more_moves():
    crowd = [vm(f"small{n}", "a2", 3) for n in range(5)]
    document = cluster(*racks(10, 3), *members("a0", "a1", gib=10), *crowd, rule_of("gang"))
    plan = planning.evacuate(scheduler(document), ["a0"], survive=0)
    assert (plan.status, len(plan.moves)) == ("complete", 4)
    assert [move.target for move in plan.moves if move.resource[0] == "m"] == ["a2"]


def test_apply_leaves_a_gang_alone_that_has_grown_since_the_plan():
    s = scheduler(cluster(*GANG))
    plan = planning.evacuate(s, ["a0"])
    s.place(newcomers(1)[0])
    assert planning.apply(plan, s, Mover()).status == "blocked"
    assert {each.host[0] for each in s.manager.resources(match=X)} == {"a"}


def test_nothing_else_takes_a_member_out_of_its_rack():
    s = scheduler(cluster(*GANG))
    with pytest.raises(MoveBlocked, match="keeps m0 with its gang, in rack a"):
        s.move("m0", "b1")
    assert not [m for m in planning.rebalance(s, threshold=0).moves if m.resource[0] == "m"]


def test_a_budget_of_moves_never_leaves_a_gang_half_moved():
    document = cluster(*GANG)
    document["hosts"][0]["state"] = "maintenance"
    plan = planning.rebalance(scheduler(document), max_moves=2)
    assert not [move for move in plan.moves if move.resource[0] == "m"]


def test_verdicts_on_a_large_cluster_rest_on_proofs():
    document = cluster(
        *racks(10, 3), *members("a0", "a1", "a2", gib=10), rule_of("gang"), *BYSTANDERS
    )
    result = planning.resilience(scheduler(document))
    assert [failure.lost for failure in result.failures] == [("a0",), ("a1",), ("a2",)]
    assert result.decided == result.losses
    document["resources"][1]["mobility"] = "pinned"
    assert planning.evacuate(scheduler(document), ["a0"]).status == "impossible"


def test_room_is_made_for_a_new_member_by_moving_its_gang():
    big = [host(f"z{n}", 16, labels={"rack": "z"}) for n in range(4)]
    s = scheduler(cluster(*GANG, *big))
    plan = planning.make_room(s, newcomers(1, 10)[0], survive=0)
    assert (plan.status, racks_of(plan.moves)) == ("complete", "zzz")


@pytest.mark.parametrize("job", ["place_all", "pack"])
def test_gangs_of_one_batch_each_find_a_rack(job):
    hosts = [host("big", 100, labels={"rack": "small"}), *racks(2, 8)]
    second = rule_of("gang", "second", ("app", "y"))
    s = scheduler(cluster(*hosts, rule_of("gang"), second))
    batch = newcomers(16, 8) + newcomers(16, 8, "y", {"app": "y"})
    where = planning.pack(s, batch).placements if job == "pack" else None
    where = where or {decision.resource: decision.host for decision in s.place_all(batch)}
    assert len({(key[0], name[0]) for key, name in where.items()}) == 2
    assert len(where) == 32


def test_six_in_one_zone_are_found_and_evened_out():
    s = scheduler(cluster(*racks(3, 9), *members(*["a0"] * 6), rule_of("spread")))
    (finding,) = audit(s)
    assert finding.message.endswith("it is 6: rack a with 6 members, rack b with 0 members")
    plan = planning.repair(s)
    assert racks_of(plan.moves) == "bbcc"
    assert applied(s, plan) == []


@pytest.mark.parametrize(("kind", "moves"), [("spread", 40), ("partition", 40), ("gang", 0)])
def test_many_members_are_mended_with_the_fewest_moves(kind, moves):
    crowd = members(*[f"a{n % 9}" for n in range(60)])
    for n, each in enumerate(crowd):
        each["labels"] = X | {"part": n % 3}
    s = scheduler(cluster(*racks(3, 9), *crowd, rule_of(kind)))
    plan = planning.repair(s, survive=0)
    assert (len(plan.moves), applied(s, plan)) == (moves, [])


def test_only_zones_that_are_open_to_a_member_count():
    hosts = [*racks(2, 1, traits=["ssd"]), host("c0", labels={"rack": "c"})]
    s = scheduler(cluster(*hosts, rule_of("spread")))
    for each in newcomers(4):
        s.place(each.edited({"requires": ["ssd"]}))
    assert [f.kind for f in audit(s)] == []
    s.manager.update_host("c0", traits=["ssd"])
    assert s.place(newcomers(5)[-1]).host == "c0"


SOFT = {
    "spread": (members("a0", "a0", "a1", "a1"), rule_of("spread", strict=False), "bb"),
    "gang": (members("a0", "a1", "b0"), rule_of("gang", strict=False), "a"),
    "partition": (
        [vm(part, "a0", labels=X | {"part": part}) for part in "pq"],
        rule_of("partition", strict=False),
        "b",
    ),
    "taint": ([vm("v", "t")], host("t", soft_taints=["spot"]), "a"),
}


@pytest.mark.parametrize(("resources", "item", "targets"), SOFT.values(), ids=SOFT)
def test_a_soft_one_warns_refuses_nothing_and_is_mended_by_rebalance(resources, item, targets):
    s = scheduler(cluster(*racks(2, 2), *resources, item))
    assert [(f.severity, f.kind) for f in audit(s)] == [("warning", "violation")]
    assert len(s.rank(newcomers(1)[0])) == len(s.manager.hosts())
    assert not planning.repair(s).moves
    plan = planning.rebalance(s, threshold=10, survive=0)
    assert racks_of(plan.moves) == targets
    assert planning.apply(plan, s, Mover()).status == "complete"
    assert audit(s) == []


@pytest.mark.parametrize(
    ("rules", "restarts"),
    [
        ([], [3]),
        ([apart("m0", "m1", "m2")], [1, 1, 1]),
        ([apart("m0", "m1", "m2", strict=False)], [1, 1, 1]),
        ([rule_of("budget")], [1, 1, 1]),
        ([rule_of("budget", max_unavailable=0, strict=False)], [1, 1, 1]),
        ([rule_of("budget", max_unavailable=2), apart("m0", "m1", "m2")], [2, 1]),
    ],
)
def test_replicas_restart_in_turn(rules, restarts):
    s = scheduler(cluster(*racks(2, 3), *members("a0", "a1", "a2", live_migration=False), *rules))
    plan = planning.evacuate(s, ["a0", "a1", "a2"], survive=0)
    assert [len(wave) for wave in plan.waves] == restarts
    assert applied(s, plan) == []


def test_a_restart_under_way_spends_the_budget():
    s = scheduler(
        cluster(*racks(1, 3), *members("a0", "a1", live_migration=False), rule_of("budget"))
    )
    s.move("m0", "a2")
    with pytest.raises(MoveBlocked, match="allows 1 unavailable, and m0 is down already"):
        s.move("m1", "a2")
    s.manager.finish_move("m0")
    assert s.move("m1", "a2").host == "a2"


QUOTA = {"name": "team", "type": "quota", "match": X, "limit": {"memory": "10G"}}


def test_a_quota_binds_growth_and_never_a_move():
    s = scheduler(cluster(*racks(1, 3), *members("a0", gib=4, state="stopped"), QUOTA))
    s.place(newcomers(1, 6)[0])
    with pytest.raises(NoValidHost, match="quota 'team' allows 10 GiB, with 10 GiB in use"):
        s.place(newcomers(2)[1])
    with pytest.raises(NoValidHost, match="asks for 1 GiB memory more"):
        s.resize("n0", {"memory": "7G"})
    s.manager.update_resource("m0", demand={"memory": "5G"})
    assert [(f.severity, f.kind) for f in audit(s)] == [("warning", "over-quota")]
    s.resize("n0", {"cpu": 2})
    s.place(Resource("no-memory", {"cpu": 1}, labels=X))
    s.start("m0")
    assert applied(s, planning.evacuate(s, ["a0"])) == []
    s.manager.release("m0")
    assert s.resize("n0", {"memory": "10G"})


def test_a_quota_binds_capacity_questions():
    s = scheduler(cluster(*racks(5, 5), *members("a0", gib=2), *BYSTANDERS[:4], QUOTA))
    packing = planning.pack(s, newcomers(3, 4, "big") + newcomers(20))
    assert len(packing.placements) == 8
    assert "quota 'team'" in packing.reasons["big0"]
    assert planning.headroom(s, newcomers(1, 3)[0], survive=0).count == 2
    assert planning.make_room(s, newcomers(1, 9)[0]).status == "impossible"


def test_a_quota_counts_a_whole_group():
    s = scheduler(cluster(*racks(1, 1), QUOTA, together("n0", "n1")))
    with pytest.raises(NoValidHost, match="asks for 12 GiB memory more"):
        s.place_all(newcomers(2, 6))
    assert len(s.place_all(newcomers(2, 5))) == 2


THREE = members("a0", "a0", "a0", live_migration=False)
FLAWS = {
    "a misspelt label": ([rule_of("spread", across="rak")], "never-holds", "did you mean 'rack'"),
    "a host without it": ([rule_of("gang"), "bare"], "missing-data", "they take no member: bare"),
    "members without theirs": ([rule_of("partition")], "missing-data", "'part', which these"),
    "a gang, and spread": ([rule_of("gang"), rule_of("spread", "even")], "conflict", "keeps 3"),
    "a group, and spread": ([together("m0", "m1", "m2"), rule_of("spread")], "conflict", "keeps 3"),
    "a gang, and apart": (
        [rule_of("gang"), apart("m0", "m1", across="rack")],
        "conflict",
        "keeps them apart, one per rack",
    ),
    "too few hosts": ([rule_of("gang"), apart("m0", "m1", "m2")], "conflict", "than 2 hosts"),
    "too large": ([rule_of("gang"), vm("big", None, 30, labels=X)], "never-holds", "no rack has"),
    "no restart": ([rule_of("budget", max_unavailable=0)], "never-holds", "can never be met"),
    "a group's restart": ([rule_of("budget"), together("m0", "m1")], "never-holds", "together"),
    "a loose budget": ([rule_of("budget", max_unavailable=3)], "no-effect", "all of its"),
    "a misspelt class": ([QUOTA | {"limit": {"cpus": 1}}], "unknown-name", "did you mean 'cpu'"),
}


@pytest.mark.parametrize(("items", "kind", "words"), FLAWS.values(), ids=FLAWS)
def test_check_finds_what_is_wrong_with_a_rule(items, kind, words):
    findings = audit(Cluster.from_dict(cluster(*racks(2, 2), *THREE, *items)))
    assert [f.kind for f in findings if words in f.message] == [kind]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (rule_of("spread", max_skew=0), "max_skew"),
        (rule_of("budget", max_unavailable=-1), "max_unavailable"),
        (QUOTA | {"limit": {"cpu": -1}}, "limit.cpu"),
        (QUOTA | {"limit": {}}, "it limits nothing"),
        (QUOTA | {"strict": False}, "always strict"),
        (rule_of("sprad"), "did you mean 'spread'"),
    ],
)
def test_a_bad_rule_is_refused_with_its_place(rule, words):
    with pytest.raises(InvalidInput, match=r"rules\[0\]") as caught:
        Cluster.from_dict(cluster("a", rule))
    assert words in str(caught.value)


EVERY_KIND = [
    rule_of(kind, kind, ("app", kind)) for kind in ("gang", "partition", "spread", "budget")
]


def test_every_kind_survives_a_document_and_a_store(tmp_path):
    tainted = host("t", taints=["gpu"], soft_taints=["spot"])
    nothing = Quota("none", ["v"], limit={"cpu": 0}).to_dict()
    given = cluster(tainted, vm("v", "t", tolerates=["gpu"]), *EVERY_KIND, QUOTA, nothing)
    original = Cluster.from_dict(given)
    assert Cluster.from_dict(original.to_dict()) == original
    assert [Rule.load(rule.dump()) for rule in original.rules] == list(original.rules)
    url = f"sqlite:///{tmp_path}/cluster.db"
    save_cluster(original, url)
    assert set(load_cluster(url).rules) == set(original.rules)


def test_host_rules_that_pull_a_gang_apart_are_a_conflict():
    def kinds(second_host):
        homes = keep("m0", ["a0"]), keep("m1", [second_host])
        s = scheduler(cluster(*racks(2, 2), *members(None, None), rule_of("gang"), *homes))
        return [finding.kind for finding in audit(s)]

    assert (kinds("a1"), kinds("b0")) == ([], ["conflict"])


@pytest.mark.parametrize(("tolerates", "kinds"), [(["gpu"], []), ([], ["never-holds"])])
def test_a_host_rule_needs_a_host_whose_taints_are_tolerated(tolerates, kinds):
    waiting = vm("x", None, tolerates=tolerates)
    s = scheduler(cluster(host("a", taints=["gpu"]), "b", waiting, keep("x", ["a"])))
    assert [finding.kind for finding in audit(s)] == kinds


def test_a_rack_that_is_being_emptied_does_not_count_toward_the_skew():
    s = scheduler(cluster(*racks(3, 1), *members(*["a0", "b0", "c0"] * 2), rule_of("spread")))
    assert maintain(s, None, ["a0", "b0"]).status == "complete"
    plan = planning.evacuate(s, ["a0"])
    assert racks_of(plan.moves) == "bc"
    assert applied(s, plan) == []


def test_every_kind_can_come_from_a_site_file(cli, tmp_path):
    (path := tmp_path / "c.json").write_text(json.dumps(cluster("t", vm("v", "t"))))
    site = {
        "hosts": [{"name": "t", "taints": ["gpu"], "soft_taints": ["spot"]}],
        "resources": [{"id": "v", "tolerates": ["gpu"], "priority": 3}],
        "rules": [*EVERY_KIND, QUOTA],
    }
    (site_path := tmp_path / "site.json").write_text(json.dumps(site))
    done = cli("convert", path, saved := tmp_path / "saved.json", "--site", site_path)
    assert done.code == 0, done.err
    merged = load_cluster(saved)
    assert set(merged.rules) == set(Cluster.from_dict(cluster(*EVERY_KIND, QUOTA)).rules)
    assert (merged.hosts[0].taints, merged.hosts[0].soft_taints) == (("gpu",), ("spot",))
    assert (merged.resources[0].tolerates, merged.resources[0].priority) == (("gpu",), 3)


def test_the_command_line_and_the_report(cli, tmp_path):
    hosts = [host("a0", labels={"rack": "a"}), host("b0", taints=["gpu"], labels={"rack": "b"})]
    (path := tmp_path / "c.json").write_text(json.dumps(cluster(*hosts, *EVERY_KIND, QUOTA)))
    flags = ["place", path, "--memory", "1G", "--exclude", "a0"]
    refused = cli(*flags)
    assert refused.code == 1
    assert "has the taint gpu" in refused.out + refused.err
    assert cli(*flags, "--tolerate", "gpu").code == 0
    cli("report", path, "--output", page := tmp_path / "page.html")
    for words in (
        "together, in one rack",
        "1 part value per rack",
        "even by rack",
        "within 10 GiB",
    ):
        assert words in page.read_text()


def uneven_racks(**sizes):
    return [
        host(f"{r}{n}", 8, labels={"rack": r}) for r, size in sizes.items() for n in range(size)
    ]


@pytest.mark.parametrize("flags", [[], ["--preempt"]])
def test_a_gang_that_fits_nowhere_is_refused_where_it_came_nearest(cli, tmp_path, flags):
    path = tmp_path / "c.json"
    path.write_text(json.dumps(cluster(*uneven_racks(a=1, b=1, c=3, d=1, e=1), rule_of("gang"))))
    result = cli("place", path, "--memory", "8G", "--label", "app=x", "--count", "4", *flags)
    assert "3 of 4 would fit" in result.out


@pytest.mark.parametrize("survive", [None, 1])
def test_a_gang_takes_the_rack_in_which_it_survives_a_loss(survive):
    s = scheduler(cluster(*uneven_racks(a=2, b=2, c=3), rule_of("gang")))
    placed = place_all_surviving(s, newcomers(2, 8), survive)
    assert [(each.decision.host[0], each.becomes_fatal) for each in placed] == [("c", ())] * 2


def test_pack_goes_back_to_a_member_that_a_later_one_makes_way_for():
    hosts = [host("a0", 16, labels={"rack": "a"}), host("b0", 2, labels={"rack": "b"})]
    batch = [*newcomers(2, 1, "small"), *newcomers(3, 4, "large")]
    assert planning.pack(scheduler(cluster(*hosts, rule_of("spread"))), batch).unplaced == ()


class Upstairs(Rule):
    type = "upstairs"


class UpstairsFilter(RuleFilter):
    kind = "upstairs"

    def allowed(self, rule, request):
        return request.hosts.among(["a1"])


def test_a_rule_brings_its_own_filter_into_the_chain():
    s = scheduler(cluster(*racks(1, 2)))
    assert s.select(*newcomers(1)).host == "a0"
    s.manager.add_rule(Upstairs("up", match=X))
    assert s.place(*newcomers(1)).host == "a1"
    assert planning.evacuate(s, ["a1"]).status == "impossible"
    assert audit(s.manager) == []


def test_a_filter_that_only_says_what_is_allowed_is_enough_for_check_and_repair():
    s = scheduler(cluster(*racks(3, 2), *members(*["a0", "b0", "b1", "c0"] * 3)))
    s.manager.add_rule(Upstairs("up", match=X))
    assert [(f.severity, f.kind) for f in audit(s.manager)] == [("error", "violation")]
    plan = planning.repair(s)
    assert [move.target for move in plan.moves] == ["a1"] * 12
    assert applied(s, plan) == []


def test_a_rule_that_no_filter_knows_is_an_error_until_it_goes():
    class Orphan(Rule):
        type = "orphan"

    s = scheduler(cluster(*racks(1, 2)))
    s.manager.add_rule(Orphan("o", match=X))
    with pytest.raises(PluginError, match="no RuleFilter has the kind 'orphan'"):
        s.place(*newcomers(1))
    s.manager.remove_rule("o")
    assert s.place(*newcomers(1)).host == "a0"


@pytest.mark.parametrize("call", ["place_all", "pack"])
def test_a_batch_leaves_racks_for_its_later_shards(call):
    hosts = [host(f"h{n}", 4, labels={"rack": n % 3}) for n in range(12)]
    rule = {"name": "ring", "type": "anti-affinity", "match": X, "across": "rack", "between": "s"}
    s = scheduler(cluster(*hosts, rule))
    batch = [each for n in "012" for each in newcomers(7, 2, f"s{n}-", X | {"s": n})]
    if call == "pack":
        placements = planning.pack(s, batch).placements
    else:
        placements = {each.resource: each.host for each in s.place_all(batch)}
    assert len(placements) == 21
    assert len({(key[:2], int(name[1:]) % 3) for key, name in placements.items()}) == 3
