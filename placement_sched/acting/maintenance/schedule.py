"""Put hosts into batches that can be down together."""

from collections.abc import Sequence

from placement_sched.acting.maintenance.drain import DrainPlanner
from placement_sched.acting.maintenance.result import HostBatch
from placement_sched.acting.reconcile import doubts_about
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress

# With more resources than this, the schedule tries a sketch of each drain before it plans one.
_LARGE = 1000


def schedule(
    planner: DrainPlanner, scheduler: Scheduler, hosts: Sequence[str], most: int
) -> list[HostBatch]:
    """Put the hosts, in order, into batches of up to `most`. Sharing one adds no downtime."""
    copy = scheduler.fork()
    state = copy.manager.session.state
    may_sketch = len(state.resources) > _LARGE and not any(doubts_about(state))

    def plan(names: Sequence[str]) -> HostBatch:
        online = [name for name in names if state.host(name).state == "online"]
        sketch = planner.sketch(copy, names) if may_sketch else None
        return sketch or planner.drain(copy, names, online).batch

    batches: list[HostBatch] = []
    for done, name in enumerate(hosts):
        progress.report("Planning the maintenance", done, len(hosts))
        alone = plan([name])
        last = batches[-1] if batches else None
        may_join = last and len(last.hosts) < most and last.status == alone.status == "ready"
        if last and may_join and not planner.obstacles([*last.hosts, name]):
            joint = plan([*last.hosts, name])
            if joint.status == "ready" and _downtime(joint) <= _downtime(last) | _downtime(alone):
                batches[-1] = joint
                continue
        batches.append(alone)
    progress.report("", 1, 1)
    return batches


def _downtime(batch: HostBatch) -> set[tuple[str, bool]]:
    return {(key, key in batch.stopped) for key in (*batch.restarted, *batch.stopped)}
