"""Warn of settings that have no effect, because what they name is not in use."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.cluster.host_manager import warn_of_idle_ratios
from placement_sched.cluster.host_table import HostTable
from placement_sched.filters.base import FILTERS
from placement_sched.filters.rule_filter import is_rule_filter
from placement_sched.framework.chain import Chain
from placement_sched.scheduling.configured_chain import configured_multipliers, scorers_named
from placement_sched.support import loader
from placement_sched.support.reloading import warn_once
from placement_sched.weighers.base import WEIGHERS


def warn_of_idle_settings(conf: cfg.ConfigOpts, chain: Chain, hosts: HostTable | None) -> None:
    for name, group, cause in _idle_plugins(conf, chain):
        warn_once(conf, str(options.bad_option(conf, name, cause, group)))
    options.warn_of_other_sections(conf, only_misspelt=True)
    if hosts is not None and len(hosts):
        warn_of_idle_ratios(conf, hosts)
        label = scorers_named("metric", chain.weighers) and options.option(conf, "metric_label")
        if label and not hosts.domains(label).any():
            cause = f"no host has the label {label!r}"
            warn_once(conf, str(options.bad_option(conf, "metric_label", cause)))


def _idle_plugins(conf: cfg.ConfigOpts, chain: Chain) -> Iterator[tuple[str, str, str]]:
    if not options.is_default(conf, "weight_multipliers"):
        # The cluster's own weigher takes over the multiplier of `static`.
        inherited = ("static",) if options.is_default(conf, "enabled_weighers") else ()
        for name, value in configured_multipliers(conf).items():
            usual = name in inherited or options.DEFAULT_MULTIPLIERS.get(name) == value
            if not usual and not scorers_named(name, chain.weighers):
                cause = f"{name} has no effect, as it is not in enabled_weighers"
                yield "weight_multipliers", options.GROUP, cause
    could_run = (*options.DEFAULT_FILTERS, *FILTERS.configured(conf, "enabled_filters"))
    for name in FILTERS.configured(conf, "disabled_filters"):
        is_idle = name not in could_run and not is_rule_filter(FILTERS.load(name))
        if is_idle and "labels" in chain.filters:
            yield "disabled_filters", options.GROUP, f"{name} is not enabled anyway"

    plugins = (*chain.filters.values(), *chain.weighers.values())
    read = {(options.group_of(plugin), opt.dest) for plugin in plugins for opt in plugin.opts}
    core = {(options.GROUP, opt.dest) for opt in options.CORE_OPTS}
    unread = options.set_by_user(conf) - read - core
    for catalog in (FILTERS, WEIGHERS) if unread else ():
        for name, point in loader.installed(catalog.namespace).items():
            with contextlib.suppress(Exception):  # a broken plugin is reported once it is enabled
                kind = point.load()
                if is_rule_filter(kind):  # a rule may bring it in at any time
                    continue
                for group, key in sorted({(options.group_of(kind), o.dest) for o in kind.opts}):
                    if (group, key) in unread:
                        yield (
                            key,
                            group,
                            f"has no effect, as the {catalog.noun} {name} is not enabled",
                        )
