"""The refusals that only storage has."""

from placement_sched.exceptions import NoValidHost, Refused


class NoBackendReported(NoValidHost):
    """There is nothing to choose from yet. Unlike a volume that fits nowhere, this may pass."""


class NoBackupHost(Refused):
    """No backup service can take the volume."""
