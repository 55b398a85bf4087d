"""Small clusters with every feature, and the best plan by trying everything."""

import heapq
import itertools

from hypothesis import reject
from hypothesis import strategies as st

from benchmarks.plans_replay import Replay
from placement_sched.exceptions import RuleConflict
from tests.planning.kit import apart, cluster, host, keep, scheduler, together, vm


def sometimes(one_in, **fields):
    """The fields, once in so many draws. It shrinks to none."""
    return st.sampled_from([{}] * (one_in - 1) + [fields])


@st.composite
def small_clusters(draw, hosts=(2, 4), resources=(2, 6), wishes=False, calm=False):
    """With `wishes`, also host priorities and hosts left for maintenance.

    In a `calm` cluster every host is online, and nothing is pinned or on its way.
    """
    names = [f"h{n}" for n in range(draw(st.sampled_from(range(hosts[0], hosts[1] + 1))))]
    ids = [f"r{n}" for n in range(draw(st.sampled_from(range(resources[0], resources[1] + 1))))]
    size = max(4, round(len(ids) / len(names) * draw(st.sampled_from([6, 4, 3]))))
    items = [draw(_hosts(name, size, calm)) for name in names]
    items += [draw(_resources(key, names, wishes, calm)) for key in ids]
    rules = draw(st.lists(_rules(ids, names, wishes), max_size=1 + len(ids) // 2))
    document = cluster(*items, *(rule | {"name": f"rule{n}"} for n, rule in enumerate(rules)))
    try:
        scheduler(document)
    except RuleConflict:
        reject()
    return document


@st.composite
def _hosts(draw, name, size, calm):
    memory, cores = st.integers(size - 1, size + 2), st.sampled_from([size, size // 4 + 1])
    labels = draw(st.sampled_from([{"labels": {"rack": rack}} for rack in "abcab"] + [{}]))
    state = draw(st.sampled_from(["maintenance", "offline", "unknown"]))
    traits = draw(st.sampled_from([["SSD"], ["SSD"], []]))
    trouble = {} if calm else draw(sometimes(8, state=state))
    return host(name, draw(memory), draw(cores), traits=traits) | labels | trouble


@st.composite
def _resources(draw, key, names, wishes, calm):
    source = draw(st.sampled_from(names))
    target = draw(st.sampled_from([name for name in names if name != source]))
    extras = [
        sometimes(8, state="stopped"),
        sometimes(10, requires=["SSD"]),
        sometimes(5, live_migration=False),
    ]
    if not calm:
        extras += [
            sometimes(20, target=target),
            sometimes(16, mobility="pinned"),
            sometimes(16, mobility="evacuate-only"),
        ]
    if wishes:
        extras += [sometimes(10, maintenance_host=target), sometimes(5, failback=False)]
    resource = vm(key, source, draw(st.sampled_from([1, 2, 3, 4])), draw(st.integers(0, 2)))
    for extra in extras:
        resource |= draw(extra)
    return resource


@st.composite
def _rules(draw, ids, names, wishes):
    members = draw(st.lists(st.sampled_from(ids), min_size=2, max_size=3, unique=True))
    kind, soft = (
        draw(st.sampled_from(["apart", "apart", "together", "keep"])),
        sometimes(5, strict=False),
    )
    if kind == "apart":
        options = draw(sometimes(3, across="rack")) | draw(sometimes(3, max_per_domain=2))
        return apart(*members) | options | draw(soft)
    if kind == "together":
        return together(*members[:2]) | draw(soft)
    ranks = st.dictionaries(
        st.sampled_from(names), st.integers(0, 2 * wishes), min_size=1, max_size=len(names) - 1
    )
    return (
        keep(members[0], draw(ranks))
        | draw(sometimes(5, avoid=True))
        | (draw(soft) if wishes else {})
    )


def reachable(replay, allows=lambda replay, going: True):
    """Visit every state that legal moves lead to, nearest first, yielding its count of moves."""
    start = tuple(replay.where.values())
    queue, seen, ticket = [(0, 0, start)], set(), itertools.count(1)
    while queue:
        moves, _, state = heapq.heappop(queue)
        if state in seen:
            continue
        seen.add(state)
        replay.shift(dict(zip(replay.where, state, strict=True)))
        yield moves
        for group, target in itertools.product(set(replay.group.values()), replay.open):
            going = {key: target for key in group if replay.where[key] != target}
            if going and not any(replay.refusals(going)) and allows(replay, going):
                after = tuple((replay.where | going).values())
                heapq.heappush(queue, (moves + len(going), next(ticket), after))


def best_evacuation(document, hosts, **options):
    """The fewest stranded, and the fewest moves for that."""
    replay, best = Replay(document, hosts), None
    for moves in reachable(replay, **options):
        score = (len(replay.left_behind()), moves)
        best = min(best or score, score)
        if not best[0]:
            break
    return best


def shortest_repair(document):
    replay = Replay(document)
    return next((moves for moves in reachable(replay) if not replay.unrepaired()), None)


def fewest_lost(document, lost):
    """How many running resources of the lost hosts find no place, if nothing else moves."""
    resources = [
        {**r, "host": r.get("target", r["host"]), "target": None} for r in document["resources"]
    ]
    resources = [{key: value for key, value in r.items() if value} for r in resources]
    replay = Replay({**document, "resources": resources}, lost)

    def allows(replay, going):
        return all(replay.where[key] in lost for key in going) and any(map(replay.runs, going))

    return min(sum(map(replay.runs, replay.left_behind())) for _ in reachable(replay, allows))
