"""Options, and the ini file that sets them."""

import contextlib
import copy
import importlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput
from placement_sched.support import ini, loader
from placement_sched.support.reloading import notes_on, warn_once
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import suggestion

__all__ = ["list_opts", "load_config", "option"]

T = TypeVar("T")

GROUP = "placement_sched"
# Entry points named for an ini section, each a list of that section's options.
SECTIONS = "placement_sched.opts"
PLUGIN_KINDS = ("filters", "weighers", "storage_filters", "storage_weighers", "policies", "drivers")

DEFAULT_FILTERS = (
    "online",
    "capacity",
    "traits",
    "labels",
    "host_affinity",
    "anti_affinity",
    "affinity",
    "reservation",
    "providers",
    "taints",
    "gang",
    "partition",
    "spread",
    "disruption_budget",
    "quota",
)
DEFAULT_WEIGHERS = ("static", "soft_rules")
DEFAULT_MULTIPLIERS = {"soft_rules": 10.0}
DEFAULT_OVERCOMMIT = {"cpu": 4.0, "memory": 1.0}

CORE_OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "enabled_filters",
        default=list(DEFAULT_FILTERS),
        help="Filters to run. They add to the default ones, which only disabled_filters turns off.",
    ),
    cfg.ListOpt("disabled_filters", default=[], help="Filters to turn off, for plans too."),
    cfg.ListOpt(
        "enabled_weighers",
        default=list(DEFAULT_WEIGHERS),
        help="Weighers that rank the hosts which pass the filters.",
    ),
    cfg.DictOpt(
        "weight_multipliers",
        default={name: str(value) for name, value in DEFAULT_MULTIPLIERS.items()},
        help="Multiplier by weigher, merged over the default; 1 if unlisted. "
        "A negative one reverses the weigher.",
    ),
    cfg.DictOpt(
        "overcommit",
        default={cls: str(ratio) for cls, ratio in DEFAULT_OVERCOMMIT.items()},
        help="Allocation ratio by class, merged over the default; 1 if unlisted. "
        "A host's own ratio wins.",
    ),
    cfg.BoolOpt("count_stopped", default=False, help="Stopped resources occupy their hosts too."),
    cfg.FloatOpt(
        "max_report_age",
        default=0.0,
        min=0,
        help="Seconds without a report after which a host takes no work; 0 turns this off.",
    ),
    cfg.StrOpt(
        "site_file",
        help="A file of what the cluster's source cannot know, such as racks and reserves. "
        "It is merged into every read.",
    ),
]
MAX_RESOURCES_OPT = cfg.IntOpt(
    "max_resources_per_host",
    default=50,
    min=0,
    help="The most resources that the max_resources filter allows on one host.",
)
METRIC_OPT = cfg.StrOpt(
    "metric_label", default="metric", help="The numeric host label that metric weighs."
)
CHANCE_OPT = cfg.IntOpt("chance_seed", min=0, help="Makes the chance weigher repeatable.")
OPTS = [*CORE_OPTS, MAX_RESOURCES_OPT, METRIC_OPT, CHANCE_OPT]
for _opt in OPTS:
    _opt.mutable = True

# Sections of nova.conf whose options look as if they were for us.
_NOVA_SECTIONS = ("filter_scheduler", "scheduler", "metrics")
# Options of Cinder's scheduler service that have no meaning outside it.
_STAY_WITH_CINDER = (
    "scheduler_driver",
    "scheduler_driver_init_wait_time",
    "scheduler_host_manager",
    "scheduler_json_config_location",
    "scheduler_max_attempts",
)


class _Loaded(cfg.ConfigOpts):
    """Options from files as people save them. oslo.config is given a tidied copy to read."""

    def __init__(self, paths: tuple[StrPath, ...]) -> None:
        super().__init__()
        self.paths, self.sections = tuple(map(os.path.abspath, paths)), ini.read_all(paths)
        with self._tidied() as files:
            self([], default_config_files=files, default_config_dirs=[])

    @contextlib.contextmanager
    def _tidied(self) -> Iterator[list[str]]:
        if not self.sections:
            yield []
            return
        # It may hold passwords, so it is a file that never has a name.
        with tempfile.TemporaryFile("w+") as file:
            file.writelines(ini.tidied(self.sections))
            file.seek(0)
            yield [f"/dev/fd/{file.fileno()}"]

    def reload_config_files(self) -> bool:
        self.sections = ini.read_all(self.paths)
        with self._tidied() as self.default_config_files:
            return bool(super().reload_config_files())

    def get_location(self, name: str, group: Any = None) -> Any:
        found = super().get_location(name, group)
        setting = self.sections.get(getattr(group, "name", group) or "DEFAULT", {}).get(name)
        if found and setting and found.location is cfg.Locations.user:
            return cfg.LocationInfo(found.location, setting.path)
        return found

    def mutate_config_files(self) -> Any:
        """Read the files again. If anything in them is wrong, raise and keep the old options."""
        trial = load_config(*self.paths)
        notes_on(trial).warned = notes_on(self).warned
        notes_on(self).prepare(trial)
        self.sections = ini.read_all(self.paths)
        # oslo.config logs the old and new value of each option that changed, secret or not.
        logger = logging.getLogger(cfg.__name__)
        logger.addFilter(_tells_no_values)
        try:
            with self._tidied() as self.default_config_files:
                return super().mutate_config_files()
        finally:
            logger.removeFilter(_tells_no_values)


def _tells_no_values(record: logging.LogRecord) -> bool:
    return "changed from" not in str(record.msg)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Every section and its options, those of installed plugins too, for the sample file."""
    sections = {name: _section_opts(name) for name in _our_sections()}
    found = {name: {opt.dest: opt for opt in opts} for name, opts in sections.items()}
    for group, opt in _plugin_opts():
        found.setdefault(group, {}).setdefault(opt.dest, opt)
    return [(name, copy.deepcopy(list(opts.values()))) for name, opts in found.items()]


def _our_sections() -> list[str]:
    return [GROUP, *loader.installed(SECTIONS)]


def _section_opts(name: str) -> list[cfg.Opt]:
    return OPTS if name == GROUP else list(loader.load_class(SECTIONS, name, "section"))


def load_config(path: StrPath | None = None, *more: StrPath) -> cfg.ConfigOpts:
    """Read ini files into a new `ConfigOpts`, refusing unknown options and bad values.

    A folder stands for its `*.conf` files. Where several set an option, the last one wins.
    """
    conf = _Loaded(more if path is None else (path, *more))
    check_sections(conf, conf.sections)
    _warn_of_unread(conf)
    return prepared(conf)


def check_sections(conf: cfg.ConfigOpts, sections: Mapping[str, ini.Section]) -> None:
    """Raise for an unknown option or a bad value in our sections, or a misspelling of one."""
    for opt in OPTS if isinstance(conf, _Loaded) else ():
        if misplaced := sections.get("DEFAULT", {}).get(opt.dest):
            raise InvalidInput(f"{misplaced.place}: {opt.dest} belongs under [{GROUP}]")
    for name, settings in sections.items():
        ours = [GROUP] if name == GROUP else _our_sections()
        if name in ours:
            _check_section(conf, name, settings)
        # Only a near miss is a typo: [placement] is Nova's, and a plugin may have a section.
        elif settings and (hint := suggestion(name, ours, 0.9)) and not _plugin_opts_in(name):
            path = next(iter(settings.values())).path
            raise InvalidInput(f"{path}: unknown section [{name}]{hint}")


def _check_section(conf: cfg.ConfigOpts, name: str, settings: ini.Section) -> None:
    known = {opt.dest: opt for opt in _section_opts(name)}
    if not settings.keys() <= known.keys():
        known = _plugin_opts_in(name) | known
    for key, setting in settings.items():
        if key in known:
            register(conf, [known[key]], name)
            option(conf, key, name)
        elif key in _STAY_WITH_CINDER:
            warn_once(conf, f"{setting.place}: {key} is not read here; it stays in cinder.conf")
        else:
            hint = suggestion(key, known)
            raise InvalidInput(f"{setting.place}: unknown option {key!r} in [{name}]{hint}")


def _warn_of_unread(conf: _Loaded) -> None:
    """Name the options that look as if they were for us, and that we do not read."""
    found: list[tuple[str, ini.Section]] = []
    for name in ("DEFAULT", *_NOVA_SECTIONS):
        if section := conf.sections.get(name):
            read = {*_plugin_opts_in(name), *(_log_options() if name == "DEFAULT" else ())}
            if unread := {key: option for key, option in section.items() if key not in read}:
                found.append((name, unread))
    if found:
        paths = dict.fromkeys(each.path for _, unread in found for each in unread.values())
        names = "; ".join(f"[{name}]: {', '.join(unread)}" for name, unread in found)
        warn_once(
            conf,
            f"{', '.join(paths)}: not read from {names}. Our options go under [{GROUP}] and "
            f"[{GROUP}_storage]; Nova's ratios and multipliers are overcommit and "
            "weight_multipliers there",
        )


def _log_options() -> Iterator[str]:
    for _, opts in importlib.import_module("oslo_log._options").list_opts():
        for opt in opts:
            yield from ((each.name or "").replace("-", "_") for each in (opt, *opt.deprecated_opts))


def warn_of_other_sections(conf: cfg.ConfigOpts, *, only_misspelt: bool = False) -> None:
    """Name the sections that nothing has read, or only those that nearly name a plugin's.

    A command asks for all once its work is done. A program may have sections of its own.
    """
    for name, settings in _sections(conf).items():
        read = name in ("DEFAULT", *_NOVA_SECTIONS) or name in conf
        if settings and not read and not _plugin_opts_in(name):
            known = {group for group, _ in (*notes_on(conf).declared, *_plugin_opts())}
            hint = suggestion(name, sorted(known), 0.8)
            if hint or not only_misspelt:
                warn_once(
                    conf, f"{next(iter(settings.values())).path}: [{name}] was not read{hint}"
                )


def _sections(conf: cfg.ConfigOpts) -> Mapping[str, ini.Section]:
    return conf.sections if isinstance(conf, _Loaded) else {}


def set_by_user(conf: cfg.ConfigOpts) -> set[tuple[str, str]]:
    """Each (section, option) that the files of `load_config` set."""
    return {(name, key) for name, settings in _sections(conf).items() for key in settings}


def group_of(plugin: Any) -> str:
    """The name of the section that holds a plugin's options."""
    group = getattr(plugin, "opt_group", GROUP)
    return str(getattr(group, "name", group))


def _plugin_opts() -> Iterator[tuple[str, cfg.Opt]]:
    for kind in PLUGIN_KINDS:
        for point in loader.installed(f"{GROUP}.{kind}").values():
            try:
                plugin = point.load()
            except Exception:
                continue  # a broken plugin is reported when someone enables it
            yield from ((group_of(plugin), opt) for opt in getattr(plugin, "opts", ()))


def _plugin_opts_in(section: str) -> dict[str, cfg.Opt]:
    return {opt.dest: opt for group, opt in _plugin_opts() if group == section}


def check_plugin_options(conf: cfg.ConfigOpts, group: str, opts: Sequence[cfg.Opt]) -> None:
    """Raise for a bad value. Others may share the section, so only a near miss is a typo."""
    for key in _sections(conf).get(group, ()):
        hint = suggestion(key, [opt.dest for opt in opts], 0.8)
        if hint and key not in conf[group] and key not in _plugin_opts_in(group):
            raise bad_option(conf, key, f"unknown option{hint}", group)
    for opt in opts:
        if option(conf, opt.dest, group) is None and opt.required:
            raise bad_option(conf, opt.dest, "this option is required", group)


def prepared(conf: cfg.ConfigOpts | None) -> cfg.ConfigOpts:
    """The caller's `ConfigOpts`, or a new one, with our options registered."""
    if conf is None:
        return load_config()
    if not isinstance(conf, cfg.ConfigOpts):
        raise InvalidInput("conf must be a ConfigOpts; to read a file, use load_config(path)")
    register(conf, OPTS, GROUP)
    return conf


@overload
def option(conf: cfg.ConfigOpts, name: str, group: str = GROUP) -> Any: ...
@overload
def option(
    conf: cfg.ConfigOpts, name: str, group: str = GROUP, *, parse: Callable[[Any], T]
) -> T: ...
def option(
    conf: cfg.ConfigOpts,
    name: str,
    group: str = GROUP,
    *,
    parse: Callable[[Any], Any] | None = None,
) -> Any:
    """An option's value, or what `parse` makes of it. An error says where a bad one was set.

    One of our own sections is registered when it is first read.
    """
    declared = notes_on(conf).declared
    if (group, name) not in declared:
        own = _section_opts(group) if group in _our_sections() else []
        register(conf, own, group)
    opt = declared.get((group, name))
    try:
        value = conf[group][name]
    except (cfg.Error, ValueError, RecursionError) as error:
        cause = str(error).rpartition("is not valid: ")[2]
        if opt is None or opt.secret:
            cause = "not a valid value (write a $ as $$)"
        raise bad_option(conf, name, cause, group) from None
    if value is None and opt is not None and opt.default is not None:
        raise bad_option(conf, name, "needs a value; leave the line out for the default", group)
    if isinstance(value, list):
        value = [item for item in value if item != ""]  # a trailing comma
    if isinstance(value, float) and value != value:
        raise bad_option(conf, name, "not a number", group)
    try:
        return value if parse is None else parse(value)
    except InvalidInput as error:
        raise bad_option(conf, name, error, group) from None


def register(conf: cfg.ConfigOpts, opts: Sequence[cfg.Opt], group: str | cfg.OptGroup) -> None:
    """Register the options that `conf` lacks. Registering one again would empty oslo's cache."""
    declared, name = notes_on(conf).declared, group if isinstance(group, str) else group.name
    for opt in opts:
        if declared.get((name, opt.dest)) is not opt:
            conf.register_opt(opt, group=group)
            declared[name, opt.dest] = opt


def bad_option(conf: cfg.ConfigOpts, name: str, cause: object, group: str = GROUP) -> InvalidInput:
    """An error about an option, with its file and line where we know them."""
    setting = _sections(conf).get(group, {}).get(name)
    place = f"{setting.place}: " if setting else ""
    return InvalidInput(f"{place}[{group}] {name}: {cause}")


def is_default(conf: cfg.ConfigOpts, name: str) -> bool:
    location = conf.get_location(name, GROUP)
    return location is None or location.location is cfg.Locations.opt_default
