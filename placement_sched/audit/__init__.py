"""Find rules that conflict, cannot hold or do nothing, and what is wrong right now."""

from placement_sched.audit.findings import Finding
from placement_sched.audit.run import audit

__all__ = ["Finding", "audit"]
