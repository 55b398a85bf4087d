"""Random small clusters with every feature, and the best plan by trying everything."""

import heapq
import itertools
import random

from benchmarks.plans_replay import Replay
from placement_sched.exceptions import RuleConflict
from tests.planning.kit import apart, cluster, host, keep, scheduler, together, vm


def random_cluster(seed, hosts=(2, 4), resources=(2, 6), wishes=False):
    """With `wishes`, also host priorities and hosts left for maintenance."""
    rng = random.Random(seed)
    while True:
        document = _draw(rng, rng.randint(*hosts), rng.randint(*resources), wishes)
        try:
            scheduler(document)
        except RuleConflict:
            continue
        return document


def _draw(rng, hosts, resources, wishes):
    def sometimes(chance, **fields):
        return fields if rng.random() < chance else {}

    names, ids = [f"h{n}" for n in range(hosts)], [f"r{n}" for n in range(resources)]
    size = max(4, round(resources / hosts * rng.choice([3, 4, 6])))
    items = [
        host(name, rng.randint(size - 1, size + 2), rng.choice([size // 4 + 1, size]))
        | sometimes(0.85, labels={"rack": rng.choice("abc")})
        | sometimes(0.7, traits=["SSD"])
        | sometimes(0.12, state=rng.choice(["maintenance", "offline", "unknown"]))
        for name in names
    ]
    for key in ids:
        source, target = rng.sample(names, 2)
        items.append(
            vm(key, source, rng.randint(1, 4), rng.randint(0, 2))
            | sometimes(0.12, state="stopped")
            | sometimes(0.05, target=target)
            | sometimes(0.12, mobility=rng.choice(["pinned", "evacuate-only"]))
            | sometimes(0.1, requires=["SSD"])
            | sometimes(0.2, live_migration=False)
            | sometimes(0.1 * wishes, maintenance_host=target)
            | sometimes(0.2 * wishes, failback=False)
        )
    for n in range(rng.randint(0, 1 + resources // 2)):
        members, kind = rng.sample(ids, rng.randint(2, min(3, resources))), rng.random()
        if kind < 0.45:
            rule = (
                apart(*members) | sometimes(0.4, across="rack") | sometimes(0.3, max_per_domain=2)
            )
        elif kind < 0.65:
            rule = together(*members[:2])
        else:
            listed = rng.sample(names, rng.randint(1, hosts - 1))
            ranks = {name: rng.randint(0, 2 * wishes) for name in listed}
            rule = keep(members[0], ranks) | sometimes(0.2, avoid=True)
        soft = 0.2 if wishes or kind < 0.65 else 0
        items.append(rule | {"name": f"rule{n}"} | sometimes(soft, strict=False))
    return cluster(*items)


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
