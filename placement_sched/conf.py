"""Options, and the ini file that sets them."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput
from placement_sched.support import ini, loader
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import suggestion

__all__ = ["list_opts", "load_config"]

T = TypeVar("T")

GROUP = "placement_sched"
# Entry points named for an ini section, each a list of that section's options.
SECTIONS = "placement_sched.opts"
PLUGIN_KINDS = ("filters", "weighers", "storage_filters", "storage_weighers", "policies")

DEFAULT_FILTERS = (
    "online",
    "capacity",
    "traits",
    "labels",
    "host_affinity",
    "anti_affinity",
    "affinity",
    "reservation",
)
DEFAULT_WEIGHERS = ("static", "soft_rules")
DEFAULT_MULTIPLIERS = {"soft_rules": 10.0}
DEFAULT_OVERCOMMIT = {"cpu": 4.0, "memory": 1.0}

OPTS: list[cfg.Opt] = [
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
    cfg.IntOpt(
        "max_resources_per_host",
        default=50,
        min=0,
        help="The most resources that the max_resources filter allows on one host.",
    ),
    cfg.StrOpt("metric_label", default="metric", help="The numeric host label that metric weighs."),
    cfg.IntOpt("chance_seed", min=0, help="Makes the chance weigher repeatable."),
]


class _Loaded(cfg.ConfigOpts):
    """Remembers the file and lines that its options came from, for errors."""

    origin: tuple[str, dict[str, ini.Section]] = ("", {})


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Every section and its options, for `oslo-config-generator`."""
    names = [GROUP, *loader.installed(SECTIONS)]
    return [(name, copy.deepcopy(_section_opts(name))) for name in names]


def _section_opts(name: str) -> list[cfg.Opt]:
    return OPTS if name == GROUP else list(loader.load_class(SECTIONS, name, "section"))


def load_config(path: StrPath | None = None) -> cfg.ConfigOpts:
    """Read an ini file into a new `ConfigOpts`, refusing unknown options and bad values."""
    conf = _Loaded()
    if path is None:
        conf([], default_config_files=[], default_config_dirs=[])
        return prepared(conf)
    sections = ini.read(path)
    # oslo.config opens files itself and only in the locale's encoding, so it gets a plain copy.
    with tempfile.TemporaryDirectory() as folder:
        clean = Path(folder, "clean.conf")
        try:
            clean.write_text(ini.render(sections), encoding="locale")
        except UnicodeEncodeError:
            raise InvalidInput(f"{path}: has non-ASCII text, which needs a UTF-8 locale") from None
        conf([], default_config_files=[str(clean)], default_config_dirs=[])
    conf.origin = (str(path), sections)
    for name, settings in sections.items():
        _check_section(conf, name, settings, path)
    return prepared(conf)


def _check_section(conf: cfg.ConfigOpts, name: str, settings: ini.Section, path: StrPath) -> None:
    if name == "DEFAULT":
        for opt in OPTS:
            if opt.dest in settings:
                line = settings[opt.dest].line
                raise InvalidInput(f"{path}: line {line}: {opt.dest} belongs under [{GROUP}]")
        return
    ours = [GROUP] if name == GROUP else [GROUP, *loader.installed(SECTIONS)]
    if name not in ours:
        # Only a near miss is a typo: [placement] is Nova's, and a plugin may have a section.
        if (hint := suggestion(name, ours, 0.9)) and not any(_plugin_opts(name)):
            raise InvalidInput(f"{path}: unknown section [{name}]{hint}")
        return
    opts = _section_opts(name)
    if not settings.keys() <= {opt.dest for opt in opts}:
        opts = [*opts, *_plugin_opts(name)]
    known = {opt.dest: opt for opt in opts}
    for key, setting in settings.items():
        if key not in known:
            raise InvalidInput(
                f"{path}: line {setting.line}: unknown option {key!r} in [{name}]"
                f"{suggestion(key, known)}"
            )
        conf.register_opt(known[key], group=name)
        option(conf, key, name)


def _plugin_opts(section: str) -> Iterator[cfg.Opt]:
    for kind in PLUGIN_KINDS:
        for point in loader.installed(f"{GROUP}.{kind}").values():
            try:
                plugin = point.load()
            except Exception:
                continue  # a broken plugin is reported when someone enables it
            group = getattr(plugin, "opt_group", None)
            if getattr(group, "name", group) == section:
                yield from getattr(plugin, "opts", ())


def check_plugin_options(conf: cfg.ConfigOpts, group: str, opts: Sequence[cfg.Opt]) -> None:
    """Others may share the plugin's section, so only a near miss there counts as a typo."""
    for key in conf.origin[1].get(group, ()) if isinstance(conf, _Loaded) else ():
        hint = suggestion(key, [opt.dest for opt in opts], 0.8)
        if hint and key not in conf[group] and all(key != o.dest for o in _plugin_opts(group)):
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
    conf.register_opts(OPTS, group=GROUP)
    return conf


def option(conf: cfg.ConfigOpts, name: str, group: str = GROUP) -> Any:
    """An option's value. A bad one is `InvalidInput` that says where it was set."""
    try:
        value = conf[group][name]
    except (cfg.Error, ValueError, RecursionError) as error:
        if conf._get_opt_info(name, group)["opt"].secret:
            cause = "not a valid value (write a $ as $$)"
        else:
            cause = str(error).rpartition("is not valid: ")[2]
        raise bad_option(conf, name, cause, group) from None
    if value is None and conf._get_opt_info(name, group)["opt"].default is not None:
        raise bad_option(conf, name, "needs a value; leave the line out for the default", group)
    if isinstance(value, list):
        return [item for item in value if item != ""]  # a trailing comma
    if isinstance(value, float) and value != value:
        raise bad_option(conf, name, "not a number", group)
    return value


def parsed_option(
    conf: cfg.ConfigOpts, name: str, parse: Callable[[Any], T], group: str = GROUP
) -> T:
    """What `parse` makes of an option. If it complains, the error says where that was set."""
    given = option(conf, name, group)
    try:
        return parse(given)
    except InvalidInput as error:
        raise bad_option(conf, name, error, group) from None


def bad_option(conf: cfg.ConfigOpts, name: str, cause: object, group: str = GROUP) -> InvalidInput:
    """An error about an option, with its file and line where we know them."""
    path, sections = conf.origin if isinstance(conf, _Loaded) else _Loaded.origin
    setting = sections.get(group, {}).get(name)
    place = f"{path}: line {setting.line}: " if setting else ""
    return InvalidInput(f"{place}[{group}] {name}: {cause}")


def is_default(conf: cfg.ConfigOpts, name: str) -> bool:
    location = conf.get_location(name, GROUP)
    return location is None or location.location is cfg.Locations.opt_default
