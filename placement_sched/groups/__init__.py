"""Scaling groups and their policies."""
