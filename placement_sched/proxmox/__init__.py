"""Proxmox VE. `load_cluster` reads its saved answers, its HA files and its API."""

from placement_sched.proxmox.ignored import ignored_rules

__all__ = ["ignored_rules"]
