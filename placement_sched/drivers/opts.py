"""Options for carrying out plans."""

from oslo_config import cfg

APPLY = "placement_sched_apply"

_PLACEHOLDERS = "It runs without a shell. Placeholders: "

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "driver",
        help="The driver that makes moves. By default the one that serves the cluster's URL, "
        "or else command if move_command is set.",
    ),
    cfg.IntOpt("max_parallel", default=8, min=1, help="The most moves under way at once."),
    cfg.FloatOpt(
        "move_timeout",
        default=1800.0,
        min=0.001,
        max=1e6,
        help="Seconds that a driver waits for one resource to arrive, "
        "and that a move waits for a lock on its resource to pass.",
    ),
    cfg.StrOpt(
        "move_command",
        help=f"Moves a resource, and exits with 0 once it has arrived. {_PLACEHOLDERS}"
        "{resource}, {source}, {target}, {mode}, {state}, {assignment}.",
    ),
    cfg.StrOpt(
        "locate_command",
        help="Prints the host that a resource is on, so that a repeated run skips what is done. "
        f"{_PLACEHOLDERS}{{resource}}, {{host}}.",
    ),
    cfg.StrOpt(
        "create_command",
        help=f"Creates a member of a scaling group, and prints its address. {_PLACEHOLDERS}"
        "{resource}, {host}, {cpu}, {memory}, {disk}.",
    ),
    cfg.StrOpt(
        "delete_command",
        help=f"Deletes a member of a scaling group. {_PLACEHOLDERS}{{resource}}, {{host}}.",
    ),
    cfg.StrOpt(
        "stop_command",
        help="Shuts a resource down, for 'maintain --stop-stranded'. "
        f"{_PLACEHOLDERS}{{resource}}, {{host}}.",
    ),
    cfg.StrOpt(
        "start_command",
        help=f"Starts that resource again. {_PLACEHOLDERS}{{resource}}, {{host}}.",
    ),
    cfg.FloatOpt(
        "command_timeout",
        default=300.0,
        min=0.001,
        max=1e6,
        help="Seconds that each of these commands but move_command may take.",
    ),
]
