"""Seeded cluster documents for the planners' benchmarks and tests.

    python benchmarks/clusters.py HOSTS RESOURCES [SEED] > cluster.json

The flavour and host mixes are made up, not fitted to a trace.
"""

import json
import random
import sys
from typing import Any

# Cores and GiB.
Size = tuple[int, int]
Group = tuple[str, list[int]]
GIB = 1 << 30
CPU_OVERCOMMIT = 4

# (vCPUs, GiB): weight
FLAVOURS = {
    (1, 1): 8,
    (1, 2): 12,
    (2, 2): 5,
    (2, 4): 20,
    (2, 8): 12,
    (2, 16): 3,
    (4, 4): 2,
    (4, 8): 11,
    (4, 16): 10,
    (4, 32): 3,
    (8, 16): 5,
    (8, 32): 4,
    (8, 64): 1.5,
    (16, 32): 2,
    (16, 64): 1,
    (32, 128): 0.5,
}
HOST_SIZES = (1, 2, 2, 3, 4)  # relative memory
GIB_PER_CORE = (4, 6, 8)


def skewed(
    hosts: int, resources: int, seed: int, fill: float = 0.6, rules: float = 0.1
) -> dict[str, Any]:
    """Return a valid but badly balanced cluster document.

    `fill` is the cluster's memory demand over its capacity; hosts are sized
    to meet it. `rules` is the fraction of resources in an affinity or
    anti-affinity rule, each in at most one. Every rule holds and every host
    is within its memory and four times its cores. About a fifth of the
    hosts are nearly empty and a quarter nearly full, as far as `fill` allows.
    Raises ValueError if the resources cannot be packed.
    """
    if hosts < 1 or resources < 0 or not 0 < fill < 1 or not 0 <= rules <= 1:
        raise ValueError("need hosts >= 1, resources >= 0, 0 < fill < 1, 0 <= rules <= 1")
    rng = random.Random(seed)
    sizes = rng.choices(list(FLAVOURS), list(FLAVOURS.values()), k=resources)
    groups = _groups(rng, sizes, hosts, rules)
    demand = sum(gib for _, gib in sizes)
    capacity = _capacities(rng, hosts, demand / fill)
    where = _place(rng, sizes, groups, capacity, _targets(rng, capacity, demand))
    names = [f"node{h + 1:0{len(str(hosts))}}" for h in range(hosts)]
    return {
        "version": 1,
        "hosts": [
            {"name": name, "capacity": {"cpu": cores, "memory": gib * GIB}}
            for name, (cores, gib) in zip(names, capacity, strict=True)
        ],
        "resources": [
            {
                "id": f"vm:{100 + r}",
                "host": names[where[r]],
                "demand": {"cpu": cpu, "memory": gib * GIB},
            }
            for r, (cpu, gib) in enumerate(sizes)
        ],
        "rules": [
            {"name": f"{kind}-{n}", "type": kind, "resources": [f"vm:{100 + r}" for r in members]}
            for n, (kind, members) in enumerate(groups)
        ],
    }


def _groups(rng: random.Random, sizes: list[Size], hosts: int, fraction: float) -> list[Group]:
    """Disjoint rules over resources of up to 32 GiB, two in three of them apart."""
    pool = [r for r, (_, gib) in enumerate(sizes) if gib <= 32]
    pool = rng.sample(pool, min(len(pool), round(fraction * len(sizes))))
    groups: list[Group] = []
    while len(pool) >= 2:
        if len(groups) % 3 == 1 or hosts < 2:
            kind, count = "affinity", rng.choice((2, 2, 3))
        else:
            kind, count = "anti-affinity", min(rng.choice((2, 2, 3, 3, 5)), max(2, hosts // 2))
        groups.append((kind, sorted(pool[:count])))
        del pool[:count]
    return groups


def _capacities(rng: random.Random, hosts: int, total_gib: float) -> list[Size]:
    shares = [HOST_SIZES[h % len(HOST_SIZES)] for h in range(hosts)]
    rng.shuffle(shares)
    unit = total_gib / sum(shares)
    memory = [max(16, 16 * round(share * unit / 16)) for share in shares]
    return [(max(4, 4 * round(gib / rng.choice(GIB_PER_CORE) / 4)), gib) for gib in memory]


def _targets(rng: random.Random, capacity: list[Size], demand: int) -> list[float]:
    """GiB each host should hold; the middle hosts absorb what the extremes leave."""
    count = len(capacity)
    empty, full = max(1, round(count / 5)), max(1, round(count / 4))
    order = rng.sample(range(count), count)
    level = {}
    for rank, h in enumerate(order):
        low, high = (
            (0.02, 0.10) if rank < empty else (0.90, 0.97) if rank < empty + full else (0.4, 0.8)
        )
        level[h] = rng.uniform(low, high)
    middle = order[empty + full :]
    for adjustable in (middle, order):
        for _ in range(20):
            excess = sum(level[h] * capacity[h][1] for h in order) - demand
            held = sum(level[h] * capacity[h][1] for h in adjustable)
            for h in adjustable:
                level[h] = min(0.97, max(0.01, level[h] * (1 - excess / held)))
    return [level[h] * capacity[h][1] for h in range(count)]


def _place(
    rng: random.Random,
    sizes: list[Size],
    groups: list[Group],
    capacity: list[Size],
    targets: list[float],
) -> dict[int, int]:
    """Largest first, each to a host drawn by how far it is below its target."""
    units = [members for kind, members in groups if kind == "affinity"]
    together = {r for members in units for r in members}
    units += [[r] for r in range(len(sizes)) if r not in together]
    apart = {r: members for kind, members in groups if kind != "affinity" for r in members}
    units.sort(key=lambda unit: (unit[0] not in apart, -sum(sizes[r][1] for r in unit)))
    free_cpu = [cores * CPU_OVERCOMMIT for cores, _ in capacity]
    free_gib = [gib for _, gib in capacity]
    wanted, where = list(targets), dict[int, int]()
    for unit in units:
        cpu, gib = (sum(sizes[r][axis] for r in unit) for axis in (0, 1))
        taken = {where.get(r) for r in apart.get(unit[0], ())}
        fits = [
            h
            for h in range(len(capacity))
            if free_gib[h] >= gib and free_cpu[h] >= cpu and h not in taken
        ]
        if not fits:
            raise ValueError(f"no host for {cpu} vCPUs and {gib} GiB: lower fill or add resources")
        below = [h for h in fits if wanted[h] >= gib]
        if below:
            [host] = rng.choices(below, [wanted[h] for h in below])
        else:
            host = max(fits, key=wanted.__getitem__)
        free_cpu[host] -= cpu
        free_gib[host] -= gib
        wanted[host] -= gib
        where.update(dict.fromkeys(unit, host))
    return where


def tight(hosts: int, seed: int, spoiled: bool = False) -> dict[str, Any]:
    """What is on `full` fits on the other hosts with nothing to spare, in cpu or in memory.

    If `spoiled`, one host's spare cores and memory are shifted to another, which mostly leaves no
    packing although the totals still match.
    """
    rng = random.Random(seed)
    flavours = [
        (1, 2),
        (2, 3),
        (2, 6),
        (4, 6),
        (4, 10),
        (4, 16),
        (6, 12),
        (8, 12),
        (8, 24),
        (12, 32),
    ]
    shares = [rng.choices(flavours, k=rng.randint(2, 5)) for _ in range(hosts)]
    spare = [[sum(size[axis] for size in share) for axis in (0, 1)] for share in shares]
    for axis in (0, 1) if spoiled else ():
        spare[0][axis] -= 1
        spare[-1][axis] += 1
    sizes = [size for share in shares for size in share]
    rng.shuffle(sizes)
    names = [f"node{n:03}" for n in range(hosts)]
    return {
        "hosts": [{"name": "full", "capacity": {"cpu": 64 * hosts, "memory": 256 * hosts * GIB}}]
        + [
            {
                "name": name,
                "capacity": {"cpu": 64, "memory": 256 * GIB},
                "overcommit": {"cpu": 1},
                "reserved": {"cpu": 64 - cores, "memory": (256 - gib) * GIB},
            }
            for name, (cores, gib) in zip(names, spare, strict=True)
        ],
        "resources": [
            {"id": f"vm:{100 + n}", "host": "full", "demand": {"cpu": cpu, "memory": gib * GIB}}
            for n, (cpu, gib) in enumerate(sizes)
        ],
    }


if __name__ == "__main__":
    hosts, resources, seed = [*map(int, sys.argv[1:]), 1][:3]
    json.dump(skewed(hosts, resources, seed), sys.stdout)
