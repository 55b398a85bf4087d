"""Immutable values: hosts, resources, rules, and the cluster that holds them."""

from placement_sched.model import fields
from placement_sched.model.cluster import Cluster, Quorum
from placement_sched.model.host import Host
from placement_sched.model.provider import Need, Provider
from placement_sched.model.resource import Resource
from placement_sched.model.rule import (
    Affinity,
    AntiAffinity,
    DisruptionBudget,
    HostAffinity,
    Quota,
    Rule,
    Spread,
)
from placement_sched.model.schema import field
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
    "Quota",
    "Resource",
    "Rule",
    "Spread",
    "field",
    "fields",
]
