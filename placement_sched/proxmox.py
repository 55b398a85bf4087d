"""Proxmox VE. `load_cluster` reads its saved answers, its HA files and its API."""

from placement_sched.platforms.proxmox.ignored import ignored_rules

__all__ = ["ignored_rules"]
