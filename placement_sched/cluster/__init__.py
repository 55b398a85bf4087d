"""The state of a cluster of hosts, its indexes, and the manager that changes it."""
