"""Copy a whole cluster out of a store, or into one."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from oslo_config import cfg

from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState, changes_of, cluster_of
from placement_sched.conf import prepared
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change, State
from placement_sched.framework.session import Session
from placement_sched.framework.store import open_store
from placement_sched.model import Cluster


class PlainState(State):
    """A cluster's values without the columns and indexes, which a copy has no use for."""

    kinds = ClusterState.kinds

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[tuple[str, str], Any] = {}

    def get(self, kind: str, key: str) -> Any:
        return self.values.get((kind, key))

    def _clear(self) -> None:
        self.values = {}

    def _put(self, kind: str, key: str, value: Any) -> Any:
        old = self.values.pop((kind, key), None)
        if value is not None:
            self.values[kind, key] = value
        return old

    def items(self) -> Iterator[Change]:
        return ((*where, value) for where, value in self.values.items())

    def copy(self) -> Self:
        other = type(self)()
        other.values = self.values.copy()
        return other


def read_cluster(url: str, conf: cfg.ConfigOpts | None) -> Cluster:
    store = open_store(url, prepared(conf), ClusterState.kinds)
    with contextlib.closing(Session(PlainState(), store)) as session:
        values = session.read(lambda: list(session.state.items()))
        if not session.found:
            raise InvalidInput(f"{store.name}: there is no store here; 'convert' makes one")
    try:
        return cluster_of(values)
    except InvalidInput as error:
        raise InvalidInput(f"{store.name}: {error}") from None


def write_cluster(
    cluster: Cluster, url: str, conf: cfg.ConfigOpts | None, *, replace: bool = False
) -> None:
    if url.lower().startswith("placement"):
        raise InvalidInput("a cluster can be saved to a file or a database, not to Placement")
    # Opening a store does not check its rules and leases again, so only sound ones may go in.
    # A manager also assigns the needs that the cluster leaves open.
    manager = HostManager(cluster, conf)
    conf, cluster = manager.conf, manager.snapshot()
    store, state = open_store(url, conf, ClusterState.kinds), PlainState()

    def work() -> None:
        if state.values and not replace:
            raise InvalidInput(
                f"{store.name}: already holds a cluster; to replace it, "
                "give --replace (in Python, replace=True)"
            )
        state.apply([(*where, None) for where in state.values])
        state.apply(changes_of(cluster))
        if not state.values:
            # An empty cluster makes a store too, and that takes a change.
            state.put("setting", "weigher", None)

    with contextlib.closing(Session(state, store)) as session:
        session.write(work)
