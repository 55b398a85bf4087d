"""Place volumes on storage pools, from the capability reports of Cinder drivers."""

from placement_sched.storage.exceptions import NoBackendReported, NoBackupHost
from placement_sched.storage.expression.scalar import evaluate
from placement_sched.storage.report_file import load_reports
from placement_sched.storage.request import PoolDecision
from placement_sched.storage.scheduler import StorageScheduler
from placement_sched.support.specs import match_spec

__all__ = [
    "NoBackendReported",
    "NoBackupHost",
    "PoolDecision",
    "StorageScheduler",
    "evaluate",
    "load_reports",
    "match_spec",
]
