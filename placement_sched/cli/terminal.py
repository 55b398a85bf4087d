"""Text for people. Everything printed passes through here, so names cannot steer a terminal."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from placement_sched.support import progress
from placement_sched.support.shares import percent
from placement_sched.support.wording import printable, redacted

if TYPE_CHECKING:
    from oslo_config import cfg

BAR_WIDTH = 10
# Work that ends sooner than this many seconds shows no progress bar.
_PATIENCE = 0.5


def say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))


def say_next(step: str) -> None:
    say(f"Next: {step}.")


def notes(texts: Iterable[str]) -> list[str]:
    """Return a planner's notes as lines. One that is a warning says so itself."""
    return [text if text.startswith("warning: ") else f"note: {text}" for text in texts]


def complain(message: str) -> None:
    print(f"placement-sched: {printable(message)}", file=sys.stderr)


def warn(*messages: str) -> None:
    """Give warnings through the log, so that they go where the configuration sends it."""
    for message in messages:
        logging.getLogger("placement_sched.cli").warning("%s", message)


def show_traceback(error: BaseException) -> None:
    import traceback

    for line in "".join(traceback.format_exception(error)).splitlines():
        print(printable(redacted(line)), file=sys.stderr)


def can_draw() -> bool:
    """Return whether stdout's encoding has block characters."""
    return "utf" in (sys.stdout.encoding or "").lower()


def bar(share: float | None) -> str:
    """Draw a share of a limit as `███░░░░░░░  30%`, with `!` after one that is over it."""
    if share is None:
        return "-"
    full, empty = "█░" if can_draw() else "#."
    filled = min(max(round(share * BAR_WIDTH), share > 0), BAR_WIDTH)
    mark = "!" if share > 1 else ""
    return f"{full * filled}{empty * (BAR_WIDTH - filled)} {percent(share):>4}{mark}"


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    optional: Collection[str] = (),
) -> None:
    """Print aligned columns. Those in `right` align right; those in `optional` go if empty.

    rich's tables would take a millisecond a row, and a cluster can have 100,000.
    """
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    columns = [c for c in zip(*lines, strict=True) if c[0] not in optional or any(c[1:])]
    widths, header = [max(map(_width, c)) for c in columns], [c[0] for c in columns]
    for line in zip(*columns, strict=True):
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(padding + cell if title in right else cell + padding)
        print("  ".join(cells).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class _Handler(logging.Handler):
    def __init__(self, *, once: bool) -> None:
        super().__init__()
        self._once, self._said = once, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{record.levelname.lower()}: {record.getMessage()}"
        if line not in self._said:
            complain(line)
        if self._once and record.levelno == logging.WARNING:
            self._said.add(line)


@contextlib.contextmanager
def logs_on_stderr(*, debug: bool, once: bool = True) -> Iterator[None]:
    """Print our logs. `once` drops a repeated warning, which in a long run may be news."""
    logger, handler = logging.getLogger("placement_sched"), _Handler(once=once)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.WARNING)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def logs_and_progress(conf: cfg.ConfigOpts, *, debug: bool, once: bool) -> Iterator[None]:
    """Send our logs where the options say, or to stderr. A terminal also gets progress bars."""
    with contextlib.ExitStack() as stack:
        if _asks_for_oslo_log(conf):
            _set_up_oslo_log(conf, debug)
        else:
            stack.enter_context(logs_on_stderr(debug=debug, once=once))
        if sys.stderr.isatty():
            bars = _Bars()
            stack.callback(bars.stop)
            stack.enter_context(progress.listening(bars.update))
        yield


def _asks_for_oslo_log(conf: cfg.ConfigOpts) -> bool:
    """Return whether there is a [DEFAULT] section. oslo.log is too slow to import without need."""
    return "DEFAULT" in conf.list_all_sections()


def _set_up_oslo_log(conf: cfg.ConfigOpts, debug: bool) -> None:
    from oslo_config import cfg
    from oslo_log import _options, log

    from placement_sched.exceptions import InvalidInput

    # `log.register_options` would add command-line options, which a parsed `conf` refuses.
    for _, opts in _options.list_opts():
        conf.register_opts(opts)
    try:
        conf.set_default("use_stderr", not (conf.log_file or conf.log_dir))
        wanted = debug or conf.debug
        # Other libraries' debug logs can hold credentials.
        conf.set_override("debug", False)
        log.setup(conf, "placement_sched", fix_eventlet=False)
    except (OSError, ValueError, cfg.Error, log.LogConfigError) as error:
        raise InvalidInput(f"[DEFAULT]: cannot set up logging: {error}") from None
    if wanted:
        logging.getLogger("placement_sched").setLevel(logging.DEBUG)


class _Bars:
    """One bar at a time, drawn only once the work turns out to be slow."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._display: Any = None

    def update(self, title: str, done: float, total: float) -> None:
        if done >= total:
            self.stop()
        elif self._display is None and time.monotonic() - self._began > _PATIENCE:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            self._display = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._display.start()
            self._display.add_task("")
        if self._display is not None:
            self._display.update(0, description=printable(title), completed=done, total=total)

    def stop(self) -> None:
        if self._display is not None:
            self._display.stop()
            self._display = None
