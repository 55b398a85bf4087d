"""The errors that only storage has."""

from placement_sched.exceptions import InvalidInput, NoValidHost, PluginError, Refused


class NoBackendReported(NoValidHost):
    """No backend has reported yet, so the same request may succeed a little later."""


class NoBackupHost(Refused):
    """No backup service can take the volume."""


class InvalidHint(InvalidInput, PluginError):
    """A filter found a hint malformed. As a `PluginError`, it passes through the chain as it is."""
