"""What a run shows while it goes: a live line and its agents on a terminal, and plain lines elsewhere."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from attrs import Factory, define, evolve
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pi_bridge.batch._reports.notebook import updating
from pi_bridge.batch._reports.text import dollars, duration, plural, printable
from pi_bridge.batch._store.notices import add_notice
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.status import Activity, Status

MAX_AGENTS_SHOWN = 12

_VERDICTS = {True: ("passed", "green"), False: ("failed", "red"), None: ("done", "")}


@define
class Tally:
    """How far the tasks and samples of one command have come."""

    total: int = 0
    done: int = 0
    passed: int = 0
    cost: float = 0.0
    """All that the run folder has cost."""
    running: int = 0
    running_cost: float = 0.0
    errors: int = 0
    status: Status | None = None
    """What the running samples are doing."""
    _graded: bool = False
    _tries: int = 0
    _since: float = Factory(time.monotonic)

    def count(self, attempt: TrialResult) -> None:
        self._tries += 1
        if attempt.scored:
            self.done += 1
        else:
            self.errors += 1
        if attempt.record.passed is not None:
            self._graded = True
        if attempt.record.passed:
            self.passed += 1

    def __str__(self) -> str:
        parts = [f"{self.done:,}/{self.total:,} done"]
        if self.passed or self._graded:
            parts.append(f"{self.passed:,} passed")
        if self.errors:
            parts.append(plural(self.errors, "error"))
        if self.running:
            parts.append(f"{self.running:,} running")
        cost = self.cost + self.running_cost
        if cost:
            parts.append(dollars(cost))
        left = self.total - self.done - self.errors
        if self._tries and left > 0:
            seconds = (time.monotonic() - self._since) / self._tries * left
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        return ", ".join(parts)


class Progress:
    """Counts recorded tries, and tells of them on ``console`` if there is one."""

    def __init__(self, console: Console | None = None) -> None:
        self._console = console
        self.tally = Tally()
        self.folder: Path | None = None

    def say(self, text: str, *, routine: bool = False) -> None:
        """Tell the user, on the console or else in the log, and keep it with the run."""
        if self.folder:
            add_notice(self.folder, text)
        if self._console is None:
            logging.getLogger("pi_bridge.batch").log(logging.INFO if routine else logging.WARNING, "%s", text)
        self._print(Text(printable(text)))

    @contextmanager
    def showing(self, tally: Tally) -> Iterator[None]:
        self.tally = tally
        if self._console is not None and self._console.is_jupyter:
            with updating(self._summary):
                yield
            return
        if self._console is None or not self._console.is_interactive:
            yield
            return
        with Live(console=self._console, get_renderable=self._live, transient=True, redirect_stdout=False):
            yield

    def recorded(self, attempt: TrialResult) -> None:
        self.tally.count(attempt)
        if self._console is None or (self._console.is_jupyter and attempt.scored):
            return
        record = attempt.record
        verdict, style = _VERDICTS[record.passed] if attempt.scored else ("error", "yellow")
        line = Text.assemble((f"{verdict:7}", style), _one_line(record.id))
        if record.sample:
            line.append(f" (sample {record.sample})")
        if record.stop_reason != "stop":
            line.append(f"  {record.stop_reason}", "yellow")
        if not attempt.scored and record.error:
            line.append(f": {_one_line(record.error)}")
        if not self._console.is_interactive:
            line.append(f"  [{evolve(self.tally, running=self.tally.running - 1)}]")  # this one has ended
        self._print(line)

    def _print(self, line: Text) -> None:
        if self._console is not None:
            try:
                self._console.print(line, soft_wrap=True)
            except (OSError, SystemExit):  # rich exits on a closed pipe; the run is worth more than its log
                self._console = None

    def _summary(self) -> tuple[int, int, str]:
        tally, lines = self.tally, [str(self.tally)]
        status = tally.status
        if status:
            lines += [_one_line(status.waiting)] if status.waiting else []
            lines += [line.plain for line in _agents(status.running, MAX_AGENTS_SHOWN)]
        return tally.done + tally.errors, tally.total, "\n".join(lines)

    def _live(self) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=self.tally.total, completed=self.tally.done + self.tally.errors, width=16)
        line.add_row(bar, Text(str(self.tally), no_wrap=True))
        status = self.tally.status
        if status is None or self._console is None:
            return line
        waiting = [Text(f"Waiting: {_one_line(status.waiting, 120)}", "yellow")] if status.waiting else []
        return Group(
            line, *waiting, *_agents(status.running, min(MAX_AGENTS_SHOWN, self._console.height - 6))
        )


def _agents(running: list[Activity], room: int) -> Iterator[Text]:
    """Yield a line for each agent. If not all fit, those that have been longest at one step are shown."""
    slowest = sorted(running, key=lambda each: -each.step_seconds)[: max(room, 0)]
    names = {
        _one_line(each.id, 32) + (f" #{each.sample}" if each.sample > 0 else ""): each for each in slowest
    }
    width = max(map(len, names), default=0)
    for name, each in sorted(names.items(), key=lambda item: item[0]):
        facts = f"  {plural(each.turns, 'turn'):>9}  {duration(each.step_seconds):>11}  "
        yield Text.assemble(
            f"  {name:{width}}", (facts, "dim"), _one_line(each.step), no_wrap=True, overflow="ellipsis"
        )
    rest = len(running) - len(names)
    if rest:
        yield Text(f"  and {rest:,} more", "dim")


def _one_line(text: str, limit: int = 300) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= limit else f"{line[: limit // 2]} ... {line[-limit // 2 :]}")
