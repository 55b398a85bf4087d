"""Check our sections of nova.conf or cinder.conf. oslo.config passes over what nothing reads."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from oslo_config import cfg

from placement_sched.conf import check_sections, group_of, register
from placement_sched.exceptions import InvalidInput
from placement_sched.support import ini

LOG = logging.getLogger(__name__)


class OwnSections:
    """`group` is the section that lists our plugins for this service, and `opts` its options.

    An unknown option or a bad value raises `InvalidInput`.
    """

    def __init__(self, conf: cfg.ConfigOpts, service: str, group: str, opts: list[cfg.Opt]) -> None:
        self._conf, self._service, self._group = conf, service, group
        sections = _read_files(conf)
        check_sections(conf, sections)
        register(conf, opts, group)
        # The environment can set an option too.
        self._given = {(group, opt.dest) for opt in opts if self.is_set(opt.dest)}
        for name, section in sections.items():
            if name.startswith("placement_sched"):
                self._given.update((name, key) for key in section)

    def is_set(self, option: str, section: str | None = None) -> bool:
        found = self._conf.get_location(option, section or self._group)
        return found is not None and found.location is not cfg.Locations.opt_default

    def warn_of_unread(self, used: Iterable[str], plugins: Iterable[Any]) -> None:
        """Name each option that is set, and is neither among `used` nor one of the plugins'."""
        read = {(self._group, option) for option in used}
        read |= {(group_of(plugin), opt.dest) for plugin in plugins for opt in plugin.opts}
        for section, option in sorted(self._given):
            if (section, option) not in read:
                cause = f"only the plugins that [{self._group}] lists have options here"
            elif not self.is_set(option, section):
                cause = "write its name in lower case, with underscores"
            else:
                continue
            LOG.warning("[%s] %s is not read inside %s: %s", section, option, self._service, cause)


def _read_files(conf: cfg.ConfigOpts) -> dict[str, ini.Section]:
    paths = [*getattr(conf, "config_file", ()), *conf.config_dirs]
    try:
        return ini.read_all(tuple(map(os.path.expanduser, paths)))
    except InvalidInput as error:
        # The service has read these files, so a line that only we stumble on must not stop it.
        LOG.warning("could not look for misspelt placement-sched options: %s", error)
        return {}
