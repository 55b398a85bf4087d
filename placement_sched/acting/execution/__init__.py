"""Carry out a plan through a driver."""
