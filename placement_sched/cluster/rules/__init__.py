"""Index rules by resource, and work out what they say about one."""
