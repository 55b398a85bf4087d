"""The controller: it watches a cluster, and advises or makes moves."""
