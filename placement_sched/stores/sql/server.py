"""What the databases that run as a server have in common."""

import abc
import re
from typing import Any

import sqlalchemy as sa

from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.stores.sql.database import Database
from placement_sched.support.polling import polling

# Where it is unclear which @ ends the password, part of that could be taken for the host.
_AMBIGUOUS = re.compile(r"@.*@|\?\w+=.*@", re.DOTALL)


class Server(Database):
    """Waits for a server that restarts, and keeps passwords out of its errors."""

    _reached = False
    _secrets: tuple[str, ...] = ()

    @abc.abstractmethod
    def _connect_once(self) -> Any:
        """A new connection of the driver's, set up for us."""

    @abc.abstractmethod
    def try_acting_lock(self, held: bool) -> bool:
        """Take the store's acting lock without waiting, or if it is `held`, see that it stays."""

    @abc.abstractmethod
    def free_acting_lock(self) -> None: ...

    def _connect(self) -> Any:
        # A server that was there is probably restarting. One that never was is a wrong URL.
        for _ in polling(self.settings.reconnect_timeout if self._reached else 0, slowest=0.5):
            try:
                connection = self._connect_once()
            except (self._engine.dialect.loaded_dbapi.Error, UnicodeError) as error:
                cause = self._cause(error)
            else:
                self._reached = True
                return connection
        raise ServiceError(f"{self.name}: cannot connect: {cause}")

    def _cause(self, error: BaseException) -> str:
        cause = str(error)
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return " ".join(cause.partition("\n")[0].split())


def parse_url(url: str, form: str) -> sa.URL:
    """Errors here leave the URL out, since they cannot tell which part of it is secret."""
    if _AMBIGUOUS.search(url):
        raise InvalidInput(f"in {form}, write any other @ as %40")
    try:
        return sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(f"expected a URL of the form {form}") from None
