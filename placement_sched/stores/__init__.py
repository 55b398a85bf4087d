"""Durable homes for a state: SQL databases and OpenStack Placement."""
