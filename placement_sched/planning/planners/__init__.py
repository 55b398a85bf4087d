"""The planners. Each states a goal and hands it to the shared search."""
