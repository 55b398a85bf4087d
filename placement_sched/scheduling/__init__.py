"""The scheduler: it selects hosts and checks moves."""
