"""`headroom`, `consolidate`, `make-room` and `pack`."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING, Any

from placement_sched.cli import capacity_view, common, plans, resource_flags, terminal
from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import counted, listed

if TYPE_CHECKING:
    from placement_sched.model import Cluster, Resource
    from placement_sched.planning import Headroom
    from placement_sched.planning.planners.headroom import Purchase
    from placement_sched.scheduling.scheduler import Scheduler

MAX_BATCH = 100_000
MAX_HOSTS_TO_BUY = 1_024


def register(commands: common.Commands) -> None:
    summary = "count how many more resources fit, and say what runs out first"
    parser = common.add_command(commands, "headroom", summary, _headroom)
    text = "count more like this resource; with no ID and no size, the commonest sizes"
    parser.add_argument("id", metavar="ID", nargs="?", help=text)
    resource_flags.add_resource_flags(parser)
    parser.add_argument("--flavor", metavar="NAME", help="take the size from a flavor of the cloud")
    parser.add_argument(
        "--per",
        metavar="LABEL",
        help="also count for each value of this host label (default with --flavor: zone)",
    )
    parser.add_argument("--want", type=int, metavar="N", help="exit 1 unless N more fit")
    parser.add_argument(
        "--host-size",
        metavar="HOST|SIZE",
        help="with --want, say how many such hosts to buy: like HOST, or cpu=64,memory=512G",
    )
    common.add_exclude(parser)
    plans.add_survive_flags(parser, 1)
    plans.add_time_limit(parser, 10)

    summary = "plan moves that empty as many hosts as can be switched off"
    parser = common.add_command(commands, "consolidate", summary, _consolidate)
    plans.add_plan_flags(parser)

    summary = "plan the fewest moves after which a new resource fits"
    parser = common.add_command(commands, "make-room", summary, _make_room)
    parser.add_argument("id", metavar="ID", nargs="?", help="a resource that is not placed yet")
    resource_flags.add_resource_flags(parser)
    plans.add_plan_flags(parser)

    parser = common.add_command(commands, "pack", "find the fewest hosts that take a batch", _pack)
    text = "resources that are not placed yet; by default all of them"
    parser.add_argument("ids", metavar="ID", nargs="*", help=text)
    text = "a cluster document that holds only the batch: resources, and rules for them"
    parser.add_argument("--batch", metavar="FILE", help=text)
    resource_flags.add_resource_flags(parser)
    parser.add_argument("--count", type=int, metavar="N", help="how many the flags describe")
    common.add_exclude(parser)
    plans.add_time_limit(parser, 10)
    common.add_save(parser)


def _new_resources(args: argparse.Namespace, scheduler: Scheduler, count: int) -> list[Resource]:
    """The resources that the flags describe, if they describe any."""
    from placement_sched.model import Resource
    from placement_sched.planning.search.copies import unused_ids

    if not (described := resource_flags.described(args)):
        return []
    ids = unused_ids(scheduler.manager.session.state, "new")
    return _with_site_facts(args, [Resource(next(ids), **described) for _ in range(count)])


def _with_site_facts(args: argparse.Namespace, resources: list[Resource]) -> list[Resource]:
    from placement_sched.cluster.site_overlay import overlay_of

    overlay = overlay_of(args.conf)
    return list(map(overlay.over, resources)) if overlay else resources


def _one_resource(args: argparse.Namespace, scheduler: Scheduler) -> Resource | None:
    new = _new_resources(args, scheduler, 1)
    if args.id is None:
        return new[0] if new else None
    if new:
        raise InvalidInput(resource_flags.ID_OR_FLAGS)
    return scheduler.manager.resource(common.resource_id(scheduler.manager, args.id))


def _flavor(args: argparse.Namespace, scheduler: Scheduler) -> Resource:
    """A new resource of the size that the cluster's platform has under this name."""
    from placement_sched.drivers import calls, routing
    from placement_sched.model import Resource, fields
    from placement_sched.planning.search.copies import unused_ids

    if args.id is not None or resource_flags.described(args):
        raise InvalidInput("--flavor: it gives the size, so leave out the ID and the size's flags")
    name = routing.driver_name_of(args.cluster)
    driver = routing.load_driver(name, args.conf, cluster=args.cluster) if name else None
    try:
        if not calls.implements(driver, "flavor"):
            raise InvalidInput("--flavor: this cluster has no flavors; give --cpu and --memory")
        size = fields.expect(calls.ask(driver, "flavor", args.flavor), Resource)
    finally:
        calls.call(driver, "disconnect")
    key = next(unused_ids(scheduler.manager.session.state, "new"))
    return _with_site_facts(args, [size.replaced(id=key)])[0]


def _headroom(args: argparse.Namespace) -> int:
    from placement_sched.model import fields
    from placement_sched.planning.planners.headroom import headroom, headroom_per

    want = 1 if args.want is None else fields.argument("--want", fields.integer(1), args.want)
    if args.host_size is not None and args.want is None:
        raise InvalidInput("--host-size: say with --want how many more resources must fit")
    with plans.planning(args) as scheduler:
        size = (_one_resource if args.flavor is None else _flavor)(args, scheduler)
        if size is None:
            return _headroom_table(args, scheduler)
        asked = args.survive, args.by, args.time_limit
        answer = headroom(scheduler, size, *asked, exclude=args.exclude)
        has_zones = args.flavor and any("zone" in h.labels for h in scheduler.manager.hosts())
        per = args.per or ("zone" if has_zones else None)
        parts = headroom_per(scheduler, size, per, *asked, exclude=args.exclude) if per else {}
        purchase = None if args.host_size is None else _purchase(args, scheduler, size, answer)
    if args.format == "json":
        data = _as_data(size, answer) | ({} if args.want is None else {"want": want})
        if per:
            data |= {"per": per, "zones": {value: part.count for value, part in parts.items()}}
        common.emit_json(data | (purchase.to_dict() if purchase else {}))
    else:
        if per:
            capacity_view.show_parts(per, parts)
        capacity_view.show_headroom(args, size, answer)
        if args.want is not None:
            capacity_view.show_purchase(args, answer, purchase, MAX_HOSTS_TO_BUY)
    return common.YES if answer.count >= want else common.NO


def _headroom_table(args: argparse.Namespace, scheduler: Scheduler) -> int:
    from placement_sched.planning.planners.headroom import commonest_sizes, headroom_by_size

    for flag, given in (("--want", args.want), ("--per", args.per)):
        if given is not None:
            raise InvalidInput(f"{flag}: give a size too, such as --cpu 2 --memory 4G, or an ID")
    if not (sizes := commonest_sizes(scheduler)):
        raise InvalidInput("the cluster holds nothing to take sizes from: give --cpu and --memory")
    asked = args.survive, args.by, args.time_limit
    answers = headroom_by_size(scheduler, sizes, *asked, exclude=args.exclude)
    rows = list(zip(sizes, answers, strict=True))
    if args.format == "json":
        common.emit_json({"sizes": [_as_data(size, answer) for size, answer in rows]})
    else:
        capacity_view.show_headroom_table(args, rows)
    return common.YES if any(answer.count for _, answer in rows) else common.NO


def _as_data(size: Resource, answer: Headroom) -> dict[str, Any]:
    return {"demand": dict(size.demand)} | answer.to_dict()


def _purchase(
    args: argparse.Namespace, scheduler: Scheduler, size: Resource, now: Headroom
) -> Purchase:
    from placement_sched.cli import what_if
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.planning.planners.headroom import Purchase, hosts_to_add
    from placement_sched.scheduling.scheduler import Scheduler

    cluster = scheduler.manager.snapshot()
    if len(what_if.new_hosts(args.host_size, cluster, "--host-size")) > 1:
        raise InvalidInput("--host-size: leave out the count, which is what this works out")
    if now.count >= args.want:
        return Purchase(0, now)

    def with_hosts(number: int) -> Scheduler:
        grown = what_if.with_hosts(cluster, [f"{args.host_size},count={number}"], "--host-size")
        old, new = grown.hosts[:-number], grown.hosts[-number:]
        if values := _where_to_add(args, cluster, number):
            labels = (
                {**host.labels, args.by: value} for host, value in zip(new, values, strict=True)
            )
            new = tuple(
                host.edited({"labels": each}) for host, each in zip(new, labels, strict=True)
            )
        return Scheduler(HostManager(grown.edited({"hosts": old + new}), args.conf))

    # One host for each resource, and enough to outvote every old one, is all that could help.
    most = (args.want + 2 * args.survive + len(cluster.hosts) + 1) * (2 if args.by else 1)
    asked = min(most, MAX_HOSTS_TO_BUY), args.survive, args.by, args.time_limit
    number, then = hosts_to_add(with_hosts, size, args.want, *asked, exclude=args.exclude)
    return Purchase(number, then, Counter(sorted(_where_to_add(args, cluster, number or 0))))


def _where_to_add(args: argparse.Namespace, cluster: Cluster, number: int) -> list[str]:
    """With `--by`, the label's value for each new host: always that with the least memory so far.

    Hosts that all stood in one room would be lost together. It is empty if the size names a value.
    """
    from placement_sched.cli import what_if

    if args.by is None or f"label.{args.by}=" in args.host_size:
        return []
    (model,), sizes, values = what_if.new_hosts(args.host_size, cluster), Counter[str](), []
    for host in cluster.hosts:
        if args.by in host.labels:
            sizes[host.labels[args.by]] += int(host.capacity["memory"]) * (host.state == "online")
    for _ in range(number):
        values.append(min(sorted(sizes), key=sizes.__getitem__))
        sizes[values[-1]] += int(model.capacity["memory"]) or 1
    return values


def _consolidate(args: argparse.Namespace) -> int:
    from placement_sched.planning import consolidate

    with plans.planning(args) as scheduler:
        plan = consolidate(scheduler, time_limit=args.time_limit, **plans.restrictions_of(args))
    code = plans.answer(args, plan, scheduler)
    if args.format == "json":
        return code
    if plan.emptied:
        hosts = f"{counted(len(plan.emptied), 'host')} of {len(plan.hosts):,}"
        terminal.say(
            f"{hosts} can {'then ' * bool(plan.moves)}be switched off: {listed(plan.emptied, 40)}"
        )
    else:
        terminal.say("No host was found that can be switched off.")
    return code


def _make_room(args: argparse.Namespace) -> int:
    from placement_sched.planning import make_room, save_plan

    with plans.planning(args) as scheduler:
        if (resource := _one_resource(args, scheduler)) is None:
            raise InvalidInput("give a size, such as --memory 64G, or the ID of a waiting resource")
        plan = make_room(scheduler, resource, args.time_limit, **plans.restrictions_of(args))
    if args.format == "json" or not plan.stranded:
        return plans.answer(args, plan, scheduler)
    if args.output:
        save_plan(plan, args.output)
    capacity_view.show_no_room(plan)
    return common.NO


def _pack(args: argparse.Namespace) -> int:
    from placement_sched.planning import pack

    with plans.planning(args) as scheduler:
        resources = _batch(args, scheduler)
        batch = {resource.id: resource for resource in resources}
        packing = pack(scheduler, resources, args.time_limit, exclude=args.exclude)
        if args.save and not packing.unplaced:
            for key, host in packing.placements.items():
                assigned = batch[key].edited(
                    {"host": host, "assignment": packing.assignments.get(key)}
                )
                scheduler.manager.consume(assigned, host)
            common.save(args, scheduler.manager)
    if args.format == "json":
        common.emit_json(packing.to_dict())
    else:
        capacity_view.show_packing(packing, batch)
    if args.save and packing.unplaced:
        terminal.complain(f"{args.save} was not written, since not all of the batch fits")
    return common.NO if packing.unplaced else common.YES


def _batch(args: argparse.Namespace, scheduler: Scheduler) -> list[Resource]:
    """All that the arguments name or describe; if nothing, every waiting resource."""
    from placement_sched.model import fields

    manager = scheduler.manager
    count = 1 if args.count is None else args.count
    count = fields.argument("--count", fields.integer(1, MAX_BATCH), count)
    if args.count is not None and not resource_flags.described(args):
        raise InvalidInput("--count: give a size too, such as --cpu 2 --memory 4G")
    batch = [manager.resource(common.resource_id(manager, given)) for given in args.ids]
    if args.batch is not None:
        batch += _with_site_facts(args, _read_batch(args.batch, scheduler))
    batch += _new_resources(args, scheduler, count)
    if not (batch := batch or [r for r in manager.snapshot().resources if r.host is None]):
        raise InvalidInput("no resource is waiting: give --batch FILE, or a size and --count")
    return batch


def _read_batch(path: str, scheduler: Scheduler) -> list[Resource]:
    """The file's resources. Its rules are added to the manager."""
    from placement_sched.formats.data_file import read_data
    from placement_sched.model import Cluster

    file, manager = read_data(path), scheduler.manager
    with file.blamed():
        if not isinstance(file.data, dict) or not file.data.get("resources"):
            raise InvalidInput("not a batch: expected a mapping with 'resources'")
        if extra := sorted(map(str, file.data.keys() - {"version", "resources", "rules"})):
            raise InvalidInput(f"a batch holds only resources and rules, not {listed(extra)}")
        document = Cluster.from_dict({"hosts": [], **file.data})
        if known := [resource.id for resource in document.resources if resource.id in manager]:
            raise InvalidInput(f"the cluster has {listed(known)} already")
        for rule in document.rules:
            manager.add_rule(rule)
    return list(document.resources)
