"""File formats: JSON and YAML, and the cluster document written in them."""
