"""The searches and proofs that all planners share."""
