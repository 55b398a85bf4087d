"""A small cluster, a driver that keeps a list, and a policy that tells what it saw."""

from placement_sched import Cluster, Host, HostManager, Scheduler
from placement_sched.groups import ActionRefused, Policy, ScalingGroup, load_policy
from placement_sched.groups.action import ACTIONS
from placement_sched.groups.moves import around_move

DEMAND = {"cpu": 1, "memory": "1GiB"}


class Driver:
    """`failing` holds what raises, such as `create web-2`."""

    def __init__(self, log=None):
        self.log = [] if log is None else log
        self.running, self.failing, self.addresses = {}, {}, {}

    def _do(self, what):
        if what in self.failing:
            raise self.failing[what]
        self.log.append(what)

    def fail(self, *calls, error=None):
        self.failing = dict.fromkeys(calls, error or RuntimeError("no luck"))

    def create(self, resource, host):
        self._do(f"create {resource.id}")
        self.running[resource.id] = host
        return self.addresses.get(resource.id, f"192.0.2.{resource.id.rpartition('-')[2]}")

    def delete(self, resource):
        self._do(f"delete {resource.id}")
        self.running.pop(resource.id, None)

    def move(self, resource, source, target, mode):
        self._do(f"move {resource.id}")
        self.running[resource.id] = target


def make_scheduler(hosts=4, memory="16GiB", rules=(), conf=None):
    nodes = [Host(f"node{n}", {"cpu": 16, "memory": memory}) for n in range(1, hosts + 1)]
    return Scheduler(HostManager(Cluster(nodes, rules=rules), conf))


def make_group(size=0, *, scheduler=None, driver=None, name="web", **settings):
    scheduler, driver = scheduler or make_scheduler(), driver or Driver()
    group = ScalingGroup(name, scheduler, driver=driver, **{"demand": DEMAND} | settings)
    group.scale_out(size)
    return group


def claims(group):
    return sorted(resource.id for resource in group.scheduler.manager.snapshot().resources)


def assert_whole(group, members):
    """The group, the manager and the driver agree on who exists."""
    assert group.members == members
    assert claims(group) == sorted(group.driver.running) == sorted(members)


def move(group, member, mode="relocate"):
    """What `apply` does for one move."""
    scheduler, manager = group.scheduler, group.scheduler.manager
    target = scheduler.move(member, mode="migrate" if mode == "migrate" else "relocate").host
    resource = manager.resource(member)
    try:
        with around_move(scheduler, resource, resource.host, target, mode):
            group.driver.move(resource, resource.host, target, mode)
            manager.finish_move(member)
    finally:
        if manager.resource(member).target:
            manager.abort_move(member)


def spy(log, name="Spy", priority=500, *, refuse=None, crash=None, reject=None):
    """It refuses one action, crashes in one hook such as `after move`, or rejects one member."""

    def hook(when):
        def run(self, binding, action=None):
            what = f"{when} {action.name}" if action else when
            log.append(" ".join([name, what, *(m.id for m in (action.members if action else ()))]))
            if what == crash:
                raise KeyError("oops")
            if when == "before" and action.name == refuse:
                raise ActionRefused("not now")
            for member in action.members if when == "after" else ():
                if member.id == reject and action.name != "discard":
                    action.fail(member, "unwanted")

        return run

    hooks = ("before", "after", "undo", "validate", "attach", "detach", "enable", "disable")
    targets = [(when, action) for when in ("before", "after") for action in ACTIONS]
    attributes = {"priority": priority, "targets": targets} | {when: hook(when) for when in hooks}
    return load_policy({"type": type(name, (Policy,), attributes)})
