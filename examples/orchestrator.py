"""A small asyncio orchestrator, with tenants, a waiting queue, spot work, gangs and drains.

Run it with `python examples/orchestrator.py`. Its only state is the queue.
"""

import asyncio
from collections.abc import Sequence

from placement_sched import Affinity, Cluster, Host, HostManager, Quota, Resource, Scheduler
from placement_sched.exceptions import NoValidHost
from placement_sched.planning import apply, evacuate

SIZE = {"cpu": 8, "memory": "32GiB"}


async def agent(host: str, order: str) -> None:
    """Where a real orchestrator would talk to a host."""
    await asyncio.sleep(0.001)
    print(f"  {host}: {order}")


class Driver:
    """`apply` calls this from threads of its own, so it hands each move to the event loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        order = agent(source, f"{mode} {resource.id} to {target}")
        asyncio.run_coroutine_threadsafe(order, self.loop).result()


class Orchestrator:
    def __init__(self, manager: HostManager) -> None:
        self.manager, self.scheduler = manager, Scheduler(manager)
        # Each entry is a gang: it starts whole, or goes on waiting.
        self.queue: list[Sequence[Resource]] = []
        self.changed, self.busy = asyncio.Event(), asyncio.Lock()
        loop = asyncio.get_running_loop()
        manager.subscribe(lambda updates: loop.call_soon_threadsafe(self.changed.set))

    def submit(self, *gang: Resource) -> None:
        self.queue.append(gang)
        self.changed.set()

    async def run(self) -> None:
        """Whenever the state has changed, try what waits, the highest priority first."""
        while await self.changed.wait():
            self.changed.clear()
            async with self.busy:
                for gang in sorted(self.queue, key=lambda gang: -gang[0].priority):
                    await self.try_to_start(gang)

    async def try_to_start(self, gang: Sequence[Resource]) -> None:
        try:
            decisions = self.scheduler.place_all(gang, preempt=True)
        except NoValidHost:
            return
        self.queue.remove(gang)
        for decision in decisions:
            for victim in decision.evicted:
                await agent(decision.host, f"stop {victim}")
                self.submit(self.manager.resource(victim))
        await asyncio.gather(*(agent(each.host, f"start {each.resource}") for each in decisions))

    async def finish(self, job: str) -> None:
        for resource in self.manager.resources(match={"job": job}):
            await agent(resource.host or "", f"stop {resource.id}")
            self.manager.release(resource.id)

    async def drain(self, host: str) -> bool:
        self.manager.set_host_state(host, "maintenance")
        plan = await asyncio.to_thread(evacuate, self.scheduler, [host])
        result = await asyncio.to_thread(apply, plan, self.scheduler, Driver())
        return result.status == "complete"


def job(name: str, tenant: str, count: int, priority: int = 0) -> list[Resource]:
    labels = {"job": name, "tenant": tenant}
    return [Resource(f"{name}{n}", SIZE, labels=labels, priority=priority) for n in range(count)]


async def main() -> None:
    hosts = [Host(name, SIZE, labels={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")]
    rules = [
        Quota("lab", match={"tenant": "lab"}, limit={"cpu": 24}),
        Affinity("train", match={"job": "train"}, across="rack"),
    ]
    manager = HostManager(Cluster(hosts, rules=rules))
    orchestrator = Orchestrator(manager)
    worker = asyncio.create_task(orchestrator.run())

    async def report(event: str) -> None:
        await asyncio.sleep(0)
        while orchestrator.changed.is_set() or orchestrator.busy.locked():
            await asyncio.sleep(0.01)
        waiting = sorted(each.id for gang in orchestrator.queue for each in gang)
        lab = manager.total(match={"tenant": "lab"})["cpu"]
        print(f"{event}: the lab has {lab} cpu; waiting: {', '.join(waiting) or 'nothing'}")

    for spot in job("spot", "lab", 4, priority=-1):
        orchestrator.submit(spot)
    await report("spot work fills the lab's quota")
    orchestrator.submit(*job("train", "shop", 2))
    await report("a gang takes a rack")
    await orchestrator.finish("train")
    await report("the gang is done")
    busy = manager.resource("spot0").host or ""
    await report(f"{busy} is {'drained' if await orchestrator.drain(busy) else 'stuck'}")
    worker.cancel()


if __name__ == "__main__":
    asyncio.run(main())
