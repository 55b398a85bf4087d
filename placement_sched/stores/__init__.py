"""Durable homes for a state: SQL databases, OpenStack Placement, and the protocol for others."""

from placement_sched.framework.store import News, Store, TryAgain

__all__ = ["News", "Store", "TryAgain"]
