"""The HTTP service behind `placement-sched serve`."""
