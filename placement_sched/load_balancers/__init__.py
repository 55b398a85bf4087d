"""Load balancer drivers for the `load_balance` policy, found through their entry points."""
