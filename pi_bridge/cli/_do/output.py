"""Shows what the agents of ``pi-bridge do`` did, and saves the diffs that went nowhere else."""

import json
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import asdict
from rich.console import Console
from rich.text import Text

from pi_bridge import ResponseEvent, Task, Usage
from pi_bridge.cli._do.job import Outcome
from pi_bridge.cli._output import plain, tell

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class LiveView:
    """Prints an agent's tool calls on stderr and, with `text`, its text as it comes."""

    def __init__(self, *, text: bool) -> None:
        self._text = text
        self._in_line = False

    def __call__(self, task: Task[Any], event: ResponseEvent) -> None:
        if event.type == "text_delta" and event.delta and self._text:
            _write(_readable(event.delta))
            self._in_line = not event.delta.endswith("\n")
        elif event.type in ("tool_call", "retry", "turn_end", "agent_end") and self._in_line:
            _write("\n")
            self._in_line = False
        if event.type == "tool_call":
            subject = (
                event.arguments.get("command") or event.arguments.get("path") or json.dumps(event.arguments)
            )
            tell(f"> {event.tool_name} {' '.join(str(subject).split())[:200]}")
        elif event.type == "retry":
            tell(f"> Starting that turn again: {event.message}")


class Presenter:
    """Prints each folder's outcome. With `live`, the answer has been shown as it came."""

    def __init__(self, *, json: bool, patch: Path | None, live: bool) -> None:
        self.failures = 0
        self._json, self._patch, self._live = json, patch, live

    def present(self, outcome: Outcome) -> None:
        written = self._write_patch(outcome)
        if self._json:
            _write(json.dumps(_as_json(outcome)) + "\n")
        else:
            if not self._live:
                answer = outcome.result.text.strip() if outcome.result else ""
                _write(_readable(f"==> {outcome.place.name} <==\n{answer}\n"))
            if not written:
                _print_diff(outcome.diff)
        if outcome.problem:
            self.failures += 1
        for line in self._notes(outcome, written=written):
            tell(f"{outcome.place.name}: {line}")

    def _write_patch(self, outcome: Outcome) -> bool:
        if self._patch:
            try:
                self._patch.write_bytes(outcome.diff.encode())
                return True
            except OSError as error:
                outcome.problem = outcome.problem or f"Cannot write {self._patch}: {error.strerror}."
        return False

    def _notes(self, outcome: Outcome, *, written: bool) -> Iterator[str]:
        taken = outcome.applied or outcome.branch is not None or written
        if outcome.problem:
            yield outcome.problem
        elif not outcome.diff:
            yield "No changes."
        elif not taken:
            yield "Not applied (see --apply)."
        if outcome.applied:
            yield "Applied."
        if outcome.commit:
            yield f"The branch {outcome.branch} is at {outcome.commit[:12]}."
        if outcome.left_out:
            more = ", ..." if len(outcome.left_out) > 5 else ""
            yield f"The diff leaves out: {', '.join(outcome.left_out[:5])}{more}"
        if outcome.diff and not taken:
            yield f"The folder is unchanged. {self._save(outcome)}"
        if outcome.result and outcome.result.usage.cost:
            yield f"{outcome.result.turns} turns, ${outcome.result.usage.cost:,.4f}."

    @cached_property
    def _patches(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="pi-bridge-patches-"))

    def _save(self, outcome: Outcome) -> str:
        place = outcome.place
        name = re.sub(r"[^\w.-]+", "_", (place.root / place.subfolder).name)[:100]
        try:
            path = self._patches / f"{len(list(self._patches.iterdir())) + 1}-{name}.patch"
            path.write_bytes(outcome.diff.encode())
        except OSError as error:
            return f"Its patch could not be saved: {error.strerror}."
        where = f", for `git apply` in {place.root}," if place.subfolder != Path() else ""
        return f"Its patch{where} is saved as {shlex.quote(str(path))}"


def _as_json(outcome: Outcome) -> dict[str, Any]:
    result, check = outcome.result, outcome.check
    return {
        "folder": str(outcome.place.name),
        "root": str(outcome.place.root),
        "ok": outcome.problem is None,
        "error": outcome.problem,
        "text": result.text if result else "",
        "stop_reason": result.stop_reason if result else "error",
        "turns": result.turns if result else 0,
        "usage": asdict(result.usage if result else Usage()),
        "diff": outcome.diff,
        "left_out": outcome.left_out,
        "check": check and {"passed": check.exit_code == 0, **asdict(check), "attempts": outcome.checks},
        "applied": outcome.applied,
        "conflicts": outcome.conflicts,
        "branch": outcome.branch,
        "commit": outcome.commit,
    }


def _readable(text: str) -> str:
    return "\t".join(map(plain, text.split("\t")))


def _write(text: str) -> None:
    with suppress(OSError):  # the work is worth more than a reader that has left
        print(text, end="", flush=True)


def _print_diff(diff: str) -> None:
    """Print a diff: coloured and without control characters on a terminal, and exactly to a pipe."""
    if not sys.stdout.isatty():
        _write(diff)
        return
    console = Console(highlight=False, soft_wrap=True)
    for line in diff.split("\n")[:-1]:
        console.print(Text(_readable(line), _STYLES.get(line[:1], "")))
