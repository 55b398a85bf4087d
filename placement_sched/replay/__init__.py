"""Run a workload under a configuration, to see what it would refuse and how it uses the hosts."""

from placement_sched.replay.run import Replay, replay
from placement_sched.replay.workload import Workload, load_workload

__all__ = ["Replay", "Workload", "load_workload", "replay"]
