"""``pi-bridge verify`` and ``pi-bridge score``"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Unpack

from cyclopts import Parameter

from pi_bridge import batch
from pi_bridge.batch.options import ScoreOptions, VerifyOptions
from pi_bridge.cli._flags import with_flags
from pi_bridge.cli._output import ExitStatus, complain, plain

_LINES_SHOWN = 5


@with_flags
def verify(tasks: Path | None = None, /, **options: Unpack[VerifyOptions]) -> int:
    """Check that each task passes with its reference solution, and fails with no agent. It needs no model.

    Args:
        tasks: A file or folder of tasks, as for `run`.
    """
    options["progress"] = True
    found = batch.verify(tasks, **options)
    lines = []
    for problem in found.problems:
        lines.append(f"{problem.id}: {problem.kind}")
        lines += [f"    {line[:300]}" for line in problem.output.splitlines()[-_LINES_SHOWN:]]
    unsound = len({problem.id for problem in found.problems})
    lines.append(f"Tasks: {found.tasks:,}. With a problem: {unsound:,}.")
    if found.without_reference:
        lines.append(f"Without a reference, so only run with no agent: {len(found.without_reference):,}.")
    if found.unchecked:
        lines.append(f"Left out, as they have no `check` or `expect`: {len(found.unchecked):,}.")
    print(plain("\n".join(lines)))
    return ExitStatus.DONE if found.ok else ExitStatus.UNFINISHED


@with_flags
def score(
    folder: Path,
    /,
    *,
    tasks: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    **options: Unpack[ScoreOptions],
) -> int:
    """Grade a run's stored work again with today's checks. Options that are not given are the run's.

    Args:
        folder: A folder that `run` wrote.
        tasks: The tasks, if they are not in the file that the run read.
    """
    options["progress"] = True
    results = batch.score(folder, tasks, **options)
    batch.print_report([results])
    left = [record for record in results.results if record.not_rescored]
    for cause, count in Counter(record.not_rescored for record in left).most_common(10):
        example = next(record.id for record in left if record.not_rescored == cause)
        others = f" and {count - 1:,} more" if count > 1 else ""
        complain(f"Not scored again: {example}{others}: {cause}.")
    if not options.get("replay") and any(record.beyond_diff for record in left):
        complain("--replay makes such work again from its recorded tool calls.")
    return ExitStatus.UNFINISHED if left else ExitStatus.DONE
