"""Columns that follow from what hosts are, such as a label's values. Plugins ask for them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from numpy.typing import DTypeLike, NDArray

from placement_sched.cluster.account import Account
from placement_sched.framework.table import Grid
from placement_sched.model import Host

T = TypeVar("T")

# Requests choose the traits and labels that get a column, so there has to be an end to them.
_MAX_COLUMNS = 512


class DerivedColumns:
    """Each is filled on first use, and then kept up to date as hosts change."""

    def __init__(self, grid: Grid, accounts: dict[str, Account]) -> None:
        self._grid, self._accounts = grid, accounts
        self.computed: dict[Hashable, Callable[[Host], Any]] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._layout = grid.layout

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Anything else that follows from what hosts are. It is kept until some host changes."""
        known = self._remembered
        if self._layout != self._grid.layout or len(known) > _MAX_COLUMNS:
            self._layout = self._grid.layout
            known.clear()
        if key not in known:
            known[key] = compute()
        found: T = known[key]
        return found

    def column(
        self, key: Hashable, compute: Callable[[Host], Any], dtype: DTypeLike
    ) -> NDArray[Any]:
        if key not in self.computed:
            if len(self.computed) >= _MAX_COLUMNS:
                self.discard(next(iter(self.computed)))
            values = [compute(self._accounts[name].host) for name in self._grid.names]
            self._grid.define(key, 0, dtype)
            self._grid.data[key][: len(values)] = values
            self.computed[key] = compute
        return self._grid.views[key]

    def write(self, account: Account) -> None:
        self._remembered.clear()
        for key, compute in self.computed.items():
            self._grid.data[key][account.row] = compute(account.host)

    def discard(self, key: Hashable) -> None:
        del self.computed[key]
        self._remembered.clear()
        self._grid.drop(key)
