"""What filters and weighers have in common, whatever table they work on."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar

from numpy.typing import ArrayLike
from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.exceptions import PluginError
from placement_sched.support.wording import quoted

TableT = TypeVar("TableT")
RowT = TypeVar("RowT")
RequestT = TypeVar("RequestT")

SCALES = ("range", "reversed", "from-zero", "none")


class Plugin:
    """The base of all plugins. `opts` are registered under `opt_group` before one is built."""

    opts: ClassVar[Sequence[cfg.Opt]] = ()
    opt_group: ClassVar[str | cfg.OptGroup] = options.GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        self.conf = options.prepared(None) if conf is None else conf
        register_opts(type(self), self.conf)


def register_opts(plugin: Any, conf: cfg.ConfigOpts) -> None:
    """Register a plugin class's options, and refuse a bad value now, not in some decision."""
    group = plugin.opt_group
    if plugin.opts:
        options.register(conf, plugin.opts, group)
        options.check_plugin_options(conf, options.group_of(plugin), plugin.opts)


class Filter(Plugin, Generic[TableT, RowT, RequestT]):
    """Implement `filter_hosts` (fast) or `host_passes` (easy). With both, the fast one runs."""

    # True if one call covers the whole group, so it need not run again for each companion.
    whole_group: ClassVar[bool] = False

    def filter_hosts(self, hosts: TableT, request: RequestT) -> ArrayLike | None:
        """True for each row that passes, or None if this request is not the filter's concern."""
        raise NotImplementedError

    def host_passes(self, host: RowT, request: RequestT) -> bool:
        """Whether one host passes. It is asked only about hosts that could change the outcome."""
        raise NotImplementedError

    def reason(self, host: RowT, request: RequestT) -> str:
        """Why the host was refused. Called only when someone asks."""
        return f"refused by {type(self).__name__}"

    def shortfall(self, hosts: TableT, request: RequestT) -> ArrayLike | None:
        """How far each refused row is from passing, from 0 to 1, to rank the nearest misses."""
        return None


class Weigher(Plugin, Generic[TableT, RowT, RequestT]):
    """Implement `weigh_hosts` (fast) or `weigh_host` (easy). Higher wins."""

    # How values become 0..1 over the hosts left: from the lowest to the highest, from the highest
    # to the lowest, from 0 to the highest, or as they are.
    scale: ClassVar[Literal["range", "reversed", "from-zero", "none"]] = "range"

    def weigh_hosts(self, hosts: TableT, request: RequestT) -> ArrayLike | None:
        """A number for each row, or None if this request is not the weigher's concern."""
        raise NotImplementedError

    def weigh_host(self, host: RowT, request: RequestT) -> float:
        """A number for one host that passed the filters."""
        raise NotImplementedError

    def weight_multiplier(self) -> float:
        """Override this to set the multiplier in code. It is read when the chain is built."""
        return 1.0


def check_choice(plugin: object, attribute: str, choices: Collection[str]) -> None:
    """Raise unless a plugin's attribute is one of the choices."""
    if (given := getattr(plugin, attribute)) not in tuple(choices):
        title = f"{type(plugin).__name__}.{attribute}"
        raise PluginError(f"{title} is {quoted(given)}, not one of {', '.join(choices)}")
