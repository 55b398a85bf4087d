"""The planners. Each checks its arguments, runs a search, and writes out the answer."""
