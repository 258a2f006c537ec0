"""``pi-bridge report``, ``view`` and ``export``"""

import gc
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from pi_bridge import batch
from pi_bridge._spelling import spelling
from pi_bridge.batch._reports import gate
from pi_bridge.cli._output import FLAG, ExitStatus, complain, tell


def report(
    folders: list[Path],
    /,
    *,
    by: Annotated[Sequence[str], FLAG, Parameter(metavar="FIELD")] = (),
    json: Annotated[bool, FLAG] = False,
    markdown: Annotated[bool, FLAG] = False,
    html: Path | None = None,
    fail_under: Annotated[str | None, Parameter(metavar="RATE")] = None,
    fail_if_worse: Annotated[bool, FLAG] = False,
) -> int:
    """Summarise run folders. Shards of one run merge; different runs are compared task by task.

    Args:
        folders: One or more folders that `run` wrote.
        by: Break the scores down by this field of the tasks' metadata, or this label of an audit. Repeatable.
        json: Print the summary as JSON.
        markdown: Print the figures and comparisons as Markdown, for a pull request or a paper.
        html: Also write one self-contained page, with every transcript, to this file.
        fail_under: Exit with 1 if a run's pass rate is under this, such as 0.8 or 80%. Samples without a
            verdict count as failures.
        fail_if_worse: Exit with 1 if a later run is worse than the first, by the paired test at 0.05.
    """
    if json and markdown:
        raise batch.InputError("Give --json or --markdown, not both.")
    least = None if fail_under is None else _rate(fail_under)
    runs = batch.load_runs(folders)
    if fail_if_worse and len(runs) < 2:
        raise batch.InputError("--fail-if-worse needs two runs: first the one to compare against.")
    if html is not None:
        batch.write_html(runs, html)
        tell(f"Wrote {html}")
    if json:
        print(batch.report_json(runs, by=by))
    elif markdown:
        print(batch.report_markdown(runs, by=by))
    else:
        batch.print_report(runs, by=by)
    failures = [] if least is None else list(gate.runs_under(runs, least))
    failures += gate.runs_worse(runs) if fail_if_worse else ()
    for failure in failures:
        complain(failure)
    return ExitStatus.UNFINISHED if failures else ExitStatus.DONE


def _rate(text: str) -> float:
    """Read a rate such as 0.8 or 80%. A number over 1 can only be a percentage."""
    with suppress(ValueError):
        number = float(text.strip().removesuffix("%").replace(",", "."))
        if 0 <= number <= 100:
            return number / 100 if "%" in text or number > 1 else number
    raise batch.InputError(f"--fail-under must be a rate such as 0.8 or 80%, not {text!r}.")


def view(folders: list[Path], /, *, port: Annotated[int, FLAG] = 0) -> None:
    """Serve the report on this machine, and follow runs that are going on, until Ctrl-C.

    Args:
        folders: One or more folders that `run` wrote or is writing.
        port: The port on 127.0.0.1; a free one unless given.
    """
    gc.set_threshold(100_000)  # otherwise a third of the time to read a large run goes to the collector
    with suppress(KeyboardInterrupt), batch.view(folders, port=port) as address:
        print(address, flush=True)
        tell("Open that address in a browser. Ctrl-C stops the view, and no run.")
        threading.Event().wait()


def export(
    folders: list[Path],
    /,
    *,
    kind: Annotated[
        Literal["swebench", "atif", "csv", "messages", "patches", "tokens"], Parameter(name="--as")
    ],
    to: Path,
    min_score: float | None = None,
    skip_flagged: Annotated[bool, FLAG] = False,
) -> None:
    """Write a run's results for another program.

    Args:
        folders: A folder that `run` wrote, or the folders of its shards. For csv, any runs.
        kind: SWE-bench predictions, ATIF trajectories, a table for a spreadsheet, conversations for
            fine-tuning, patch files, or token ids.
        to: The file to write; for atif and patches, a folder.
        min_score: Only samples with at least this score. A pass is 1.
        skip_flagged: Leave out the passes that `audit` lists.
    """
    with spelling({"skip_flagged": "--skip-flagged"}):
        written = batch.export(
            batch.load_runs(folders), kind, to, min_score=min_score, skip_flagged=skip_flagged
        )
    if to.is_dir() and len(written) > 1:
        tell(f"Wrote {len(written):,} files to {to}")
    else:
        tell("\n".join(f"Wrote {path}" for path in written))
