"""The `placement-sched` command. Modules here import the library late, so `--help` is quick."""
