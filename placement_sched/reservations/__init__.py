"""Leases: hosts and instance slots, held for a window of time."""
