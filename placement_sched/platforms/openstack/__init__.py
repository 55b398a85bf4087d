"""A whole OpenStack cloud, read and moved through the public APIs of Nova and Placement."""
