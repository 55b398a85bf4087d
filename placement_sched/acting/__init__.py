"""What acts on a real cluster, through its driver."""
