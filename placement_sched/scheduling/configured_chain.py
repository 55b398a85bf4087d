"""Build the chain of host plugins that the options ask for."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.cluster.request import ACTIONS
from placement_sched.cluster.rules.kinds import filter_class
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.filters.base import FILTERS
from placement_sched.filters.inherent import InherentFilter
from placement_sched.filters.rule_filter import RuleFilter
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.chain import Chain
from placement_sched.framework.plugin import Weigher, check_choice
from placement_sched.model import fields
from placement_sched.scheduling.gaps import GAPS, GapFilter
from placement_sched.support.loader import blamed
from placement_sched.support.wording import quoted
from placement_sched.weighers.base import WEIGHERS

LOG = logging.getLogger(__name__)

# The name under which the call's own refusals appear: exclusions, pins, moves under way.
INHERENT = "request"
# A filter that is a more lenient form of a default one, and so has to take its place.
_REPLACES = {"aggregate_labels": "labels"}


def build_chain(
    conf: cfg.ConfigOpts,
    filters: Iterable[PluginSpec] | None,
    weighers: Iterable[PluginSpec] | None,
    cluster_weigher: str | None,
) -> Chain:
    """The configured chain. Given filters add to the default ones; given weighers replace."""
    disabled = _disabled(conf)
    wanted = FILTERS.configured(conf, "enabled_filters") if filters is None else []
    names = [name for name in (*options.DEFAULT_FILTERS, *wanted) if name not in disabled]
    chosen = {INHERENT: InherentFilter(conf), GAPS: GapFilter(conf)} | FILTERS.build(names, conf)
    if filters is not None:
        chosen |= FILTERS.build(filters, conf)
    for name in _REPLACES.keys() & chosen.keys():
        chosen.pop(_REPLACES[name], None)

    multipliers = options.DEFAULT_MULTIPLIERS | configured_multipliers(conf)
    if weighers is None:
        weighers = WEIGHERS.configured(conf, "enabled_weighers")
        if cluster_weigher and options.is_default(conf, "enabled_weighers"):
            weighers = [cluster_weigher if name == "static" else name for name in weighers]
            multipliers.setdefault(cluster_weigher, multipliers.get("static", 1.0))
    scorers = WEIGHERS.build(weighers, conf)

    for plugin in chosen.values():
        _check_filter(plugin)
    for plugin in scorers.values():
        _check_actions(plugin)
    return Chain(chosen, scorers, _by_scorer(conf, multipliers, scorers))


def with_rule_filters(chain: Chain, conf: cfg.ConfigOpts, kinds: Iterable[str]) -> Chain:
    """The chain with the filter of each of these kinds of rule, unless the options disable it."""
    present = {each.kind for each in chain.filters.values() if isinstance(each, RuleFilter)}
    added = {}
    for kind in sorted(set(kinds) - {*present, *chain.filters, *_disabled(conf)}):
        if (found := filter_class(kind)) is None:
            raise PluginError(f"a rule cannot be enforced: no RuleFilter has the kind {kind!r}")
        (added[kind],) = FILTERS.build([found], conf).values()
        _check_filter(added[kind])
    return Chain(chain.filters | added, chain.weighers, chain.multipliers) if added else chain


def _check_filter(plugin: Any) -> None:
    check_choice(plugin, "depends_on", ("facts", "host", "cluster"))
    _check_actions(plugin)


def configured_multipliers(conf: cfg.ConfigOpts) -> dict[str, float]:
    """The option `weight_multipliers`, by installed name where a weigher has one."""

    def parse(given: object) -> dict[str, float]:
        found: dict[str, float] = {}
        spelling: dict[str, str] = {}
        for key, value in fields.keyed(lambda _, n: fields.number(n), given or {}).items():
            name = WEIGHERS.name_of(key) if _is_installed(key) else key
            if found.setdefault(name, value) != value:
                raise InvalidInput(
                    f"{spelling[name]} and {key} are both the weigher {name!r}, "
                    "which has one multiplier"
                )
            spelling[name] = key
        return found

    return options.option(conf, "weight_multipliers", parse=parse)


def scorers_named(name: str, scorers: Mapping[str, Any]) -> list[str]:
    """The weighers that a name means. One given as a class answers to its installed name too."""
    if name in scorers:
        return [name]
    kind = WEIGHERS.load(name)
    return [
        key
        for key, weigher in scorers.items()
        if key.rstrip("'") == type(weigher).__name__ and isinstance(weigher, kind)
    ]


def _is_installed(name: str) -> bool:
    try:
        WEIGHERS.name_of(name)
    except InvalidInput:
        return False
    return True


def _by_scorer(
    conf: cfg.ConfigOpts, multipliers: Mapping[str, float], scorers: Mapping[str, Any]
) -> dict[str, float]:
    found: dict[str, float] = {}
    try:
        for name, value in multipliers.items():
            found |= dict.fromkeys(scorers_named(name, scorers), value)
    except InvalidInput as error:
        raise options.bad_option(conf, "weight_multipliers", error) from None
    for name, weigher in scorers.items():
        if type(weigher).weight_multiplier is not Weigher.weight_multiplier:
            if name in found and not options.is_default(conf, "weight_multipliers"):
                LOG.warning("weight_multipliers does not apply to %s, which sets its own", name)
            with blamed(f"weigher {name!r}"):
                found[name] = fields.argument(name, fields.number, weigher.weight_multiplier())
    return found


def _check_actions(plugin: Any) -> None:
    given = plugin.actions
    if given is not None and not (isinstance(given, Iterable) and set(given) <= set(ACTIONS)):
        raise PluginError(
            f"{type(plugin).__name__}.actions is {quoted(str(given))}, "
            f"not a list of some of {', '.join(ACTIONS)}"
        )


def _disabled(conf: cfg.ConfigOpts) -> list[str]:
    names = FILTERS.configured(conf, "disabled_filters")
    for given, name in zip(options.option(conf, "disabled_filters") or [], names, strict=True):
        if name == "capacity" and given.lower() != name:
            cause = f"{given} is only part of 'capacity': name that, or raise overcommit"
            raise options.bad_option(conf, "disabled_filters", cause)
    return [*names, *(_REPLACES[name] for name in names if name in _REPLACES)]
