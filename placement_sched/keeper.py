"""What host managers and storage schedulers share: a session, and perhaps a store behind it."""

from typing import Generic, Self

from oslo_config import cfg

from placement_sched.journal import S
from placement_sched.session import Session, open_store


class Keeper(Generic[S]):
    conf: cfg.ConfigOpts

    def __init__(self, state: S) -> None:
        # The rest of this package works through these two; they are not for users.
        self._state, self._session = state, Session(state)

    def _opened(self, url: str) -> Self:
        """Put a store behind the state, which must still be empty, and read it."""
        self._session.store = open_store(url, self.conf, self._state.kinds)
        try:
            self._session.read(lambda: None)
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Let go of the store, if there is one."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
