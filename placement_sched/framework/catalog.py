"""Turn names, classes and instances into built plugins."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oslo_config import cfg

from placement_sched.conf import GROUP, option
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.framework.plugin import SCALES, Filter, Plugin, check_choice, register_opts
from placement_sched.support import loader
from placement_sched.support.wording import quoted

PluginSpec = str | Plugin | type[Plugin]


@dataclass(frozen=True)
class Catalog:
    """The plugins of one entry-point namespace.

    `aliases` maps Nova's or Cinder's class names to ours. `stand_ins` says, for those that have
    no plugin here, what to use instead.
    """

    namespace: str
    noun: str
    base: type[Plugin]
    aliases: Mapping[str, str]
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    def name_of(self, given: str) -> str:
        """The installed name for `given`, which may be an alias or in another letter case."""
        given = given.strip()
        if given in self.aliases.values():
            return given
        # Only their own dotted paths count: acme.ComputeFilter is somebody else's class.
        theirs = given.lower().startswith(("nova.scheduler.", "cinder.scheduler."))
        last = (given.rpartition(".")[2] if theirs else given).lower()
        for alias, name in self.aliases.items():
            if alias.lower() == last:
                return name
        try:
            loader.load_class(self.namespace, given, self.noun)
        except InvalidInput:
            for name in loader.installed(self.namespace):
                if name.lower() == given.lower().replace("-", "_"):
                    return name
            for alias, advice in self.stand_ins.items():
                if alias.lower() == last:
                    raise InvalidInput(f"there is no {self.noun} {alias} here: {advice}") from None
            raise
        return given

    def load(self, given: str) -> Any:
        return loader.load_class(self.namespace, self.name_of(given), self.noun)

    def configured(self, conf: cfg.ConfigOpts, name: str, group: str = GROUP) -> list[str]:
        """The installed names for what a list option holds."""
        return option(conf, name, group, parse=lambda given: list(map(self.name_of, given or ())))

    def listed(self, specs: Iterable[PluginSpec]) -> tuple[PluginSpec, ...]:
        if isinstance(specs, str) or not isinstance(specs, Iterable):
            raise InvalidInput(f"expected a list of {self.noun}s, got {quoted(specs)}")
        return tuple(specs)

    def build(self, specs: Iterable[PluginSpec], conf: cfg.ConfigOpts) -> dict[str, Any]:
        """Plugins by name, in order. An instance or a class goes by its class's name."""
        plugins: dict[str, Any] = {}
        for spec in self.listed(specs):
            if isinstance(spec, str):
                name = self.name_of(spec)
                if name not in plugins:
                    plugins[name] = self._instance(name, self.load(name), conf)
                continue
            kind = spec if isinstance(spec, type) else type(spec)
            if not issubclass(kind, self.base):
                raise InvalidInput(f"{quoted(spec)} is neither a name nor a {self.base.__name__}")
            name = kind.__name__
            while name in plugins:
                name += "'"
            plugins[name] = self._instance(name, spec, conf)
        return plugins

    def _instance(self, name: str, found: Any, conf: cfg.ConfigOpts) -> Any:
        kind = found if isinstance(found, type) else type(found)
        title = f"{self.noun} {name!r}"
        if not issubclass(kind, self.base):
            raise PluginError(f"{title} is not a subclass of {self.base.__name__}")
        is_filter = issubclass(kind, Filter)
        forms = ("filter_hosts", "host_passes") if is_filter else ("weigh_hosts", "weigh_host")
        if all(getattr(kind, form) is getattr(self.base, form) for form in forms):
            raise PluginError(f"{title} has neither {forms[0]} nor {forms[1]}")
        with loader.blamed(title):
            register_opts(kind, conf)
            plugin = kind(conf) if found is kind else found
        if not is_filter:
            check_choice(plugin, "scale", SCALES)
        return plugin
