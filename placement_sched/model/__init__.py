"""Immutable values: hosts, resources, rules, and the cluster that holds them."""

from placement_sched.model.cluster import Cluster, Quorum
from placement_sched.model.host import Host
from placement_sched.model.provider import Need, Provider
from placement_sched.model.resource import Resource
from placement_sched.model.rule import (
    Affinity,
    AntiAffinity,
    DisruptionBudget,
    HostAffinity,
    Rule,
    Spread,
)
from placement_sched.model.source import Gap, Platform

__all__ = [
    "Affinity",
    "AntiAffinity",
    "Cluster",
    "DisruptionBudget",
    "Gap",
    "Host",
    "HostAffinity",
    "Need",
    "Platform",
    "Provider",
    "Quorum",
    "Resource",
    "Rule",
    "Spread",
]
