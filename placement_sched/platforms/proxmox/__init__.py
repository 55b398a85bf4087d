"""Proxmox VE: its saved answers, its HA files and its API."""
