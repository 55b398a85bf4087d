"""The storage scheduler's state: its records, with undo, copies and a table for plugins."""

from collections.abc import Iterator
from typing import Any, ClassVar

from placement_sched.framework.journal import Change, State
from placement_sched.storage.index import PoolIndex
from placement_sched.storage.records import KINDS
from placement_sched.storage.table import PoolTable


class StorageState(PoolIndex, State):
    """Backends, pools and claims. Every change goes through `put`."""

    kinds: ClassVar = KINDS

    def __init__(self) -> None:
        super().__init__()
        self._clear()

    def _clear(self) -> None:
        super()._clear()
        self.table = PoolTable(self)

    def get(self, kind: str, key: str) -> Any:
        return self._records[kind].get(key)

    def items(self) -> Iterator[Change]:
        for kind, records in self._records.items():
            for key, value in records.items():
                yield kind, key, value

    def copy(self) -> "StorageState":
        other = StorageState()
        other.apply(self.items())
        return other
