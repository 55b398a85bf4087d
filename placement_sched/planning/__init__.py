"""Plans: evacuate, repair, rebalance, and check that the cluster survives a loss."""

from placement_sched.planning.plan import Move, Plan, Stranded, load_plan, save_plan

__all__ = ["Move", "Plan", "Stranded", "load_plan", "save_plan"]
