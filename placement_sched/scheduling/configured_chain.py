"""Build the chain of host plugins that the options ask for."""

from collections.abc import Iterable

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.exceptions import InvalidInput
from placement_sched.filters.base import FILTERS
from placement_sched.filters.inherent import InherentFilter
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.chain import Chain
from placement_sched.model import fields
from placement_sched.weighers.base import WEIGHERS

# The name under which the call's own refusals appear: exclusions, pins, moves under way.
INHERENT = "request"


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
    chosen = {INHERENT: InherentFilter(conf)} | FILTERS.build(names, conf)
    if filters is not None:
        chosen |= FILTERS.build(filters, conf)
    multipliers = options.parsed_option(conf, "weight_multipliers", _multipliers)
    if weighers is None:
        weighers = WEIGHERS.configured(conf, "enabled_weighers")
        if cluster_weigher and options.is_default(conf, "enabled_weighers"):
            weighers = [cluster_weigher if name == "static" else name for name in weighers]
            multipliers.setdefault(cluster_weigher, multipliers.get("static", 1.0))
    scorers = WEIGHERS.build(weighers, conf)
    by_scorer: dict[str, float] = {}
    try:
        for name, value in multipliers.items():
            # A weigher that was given as an instance answers to its installed name too.
            kind = None if name in scorers else WEIGHERS.load(name)
            by_scorer |= {k: value for k, w in scorers.items() if k == name or type(w) is kind}
    except InvalidInput as error:
        raise options.bad_option(conf, "weight_multipliers", error) from None
    return Chain(chosen, scorers, by_scorer)


def _multipliers(given: object) -> dict[str, float]:
    return options.DEFAULT_MULTIPLIERS | fields.keyed(lambda _, n: fields.number(n), given or {})


def _disabled(conf: cfg.ConfigOpts) -> list[str]:
    names = FILTERS.configured(conf, "disabled_filters")
    for given, name in zip(options.option(conf, "disabled_filters") or [], names, strict=True):
        if name == "capacity" and given.lower() != name:
            cause = f"{given} is only part of 'capacity': name that, or raise overcommit"
            raise options.bad_option(conf, "disabled_filters", cause)
    return names
