"""A planning problem: the cluster as arrays, the goal, and the time allowed."""
