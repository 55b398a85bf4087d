"""A small orchestrator: its own options, host reports, a lost host, and recovery.

Run it with `python examples/orchestrator.py [--replicas N] [--config-file FILE]`.
"""

import sys

from oslo_config import cfg

from placement_sched import AntiAffinity, Host, HostManager, Resource, Scheduler
from placement_sched.exceptions import NoValidHost
from placement_sched.planning import apply, repair, resilience


class Hypervisors:
    """Where a real orchestrator would talk to its hosts."""

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        print(f"  {mode} {resource.id}: {source} -> {target}")


def main(argv: list[str]) -> int:
    # The library registers [placement_sched] on our ConfigOpts, so one ini file serves both.
    conf = cfg.ConfigOpts()
    conf.register_cli_opt(cfg.IntOpt("replicas", default=3, min=1, help="web servers to run"))
    conf(argv, project="orchestrator", default_config_files=[], default_config_dirs=[])
    manager = HostManager(conf=conf)
    scheduler = Scheduler(manager, weighers=["dynamic", "soft_rules"])

    for number in range(1, 5):
        manager.add_host(Host(f"node{number}"))
        manager.report_host(
            f"node{number}",
            capacity={"cpu": 16, "memory": "64GiB"},
            usage={"cpu": number, "memory": f"{4 * number}GiB"},
        )
    manager.add_rule(AntiAffinity("web-apart", match={"app": "web"}))

    size = {"cpu": 4, "memory": "8GiB"}
    replicas = [Resource(f"web{n + 1}", size, labels={"app": "web"}) for n in range(conf.replicas)]
    try:
        decisions = scheduler.place_all(replicas)
    except NoValidHost as refusal:
        print(refusal)
        return 1
    for decision in decisions:
        print(f"{decision.resource} runs on {decision.host}")
    print(f"losing any one host is {resilience(scheduler).status}")

    # A silent host may still be running its guests. Only after fencing is it safe to recover them.
    lost = decisions[0].host
    manager.set_host_state(lost, "unknown")
    print(f"{lost} is silent: {len(repair(scheduler).moves)} moves")
    manager.set_host_state(lost, "offline")
    print(f"{lost} is fenced:")
    plan = repair(scheduler)
    apply(plan, scheduler, Hypervisors())
    for stranded in plan.stranded:
        print(f"  stranded {stranded.resource}: {stranded.reason}")
    return 0 if plan.status == "complete" else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
