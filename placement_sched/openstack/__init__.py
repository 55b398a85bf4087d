"""Run inside the schedulers of Nova and Cinder."""
