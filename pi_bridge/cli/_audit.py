"""``pi-bridge audit``"""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from pi_bridge import batch
from pi_bridge.batch._reports.text import one_line, plural
from pi_bridge.batch.options import AuditOptions
from pi_bridge.cli._flags import with_flags
from pi_bridge.cli._output import ExitStatus, complain, tell


@with_flags
def audit(folder: Path, /, **options: Unpack[AuditOptions]) -> int:
    """List the passes that may not have been earned, and exit with 1 if there are any. No score changes.

    Without --judge, no model is asked. The same command again resumes.

    Args:
        folder: A folder that `run` wrote.
    """
    options["progress"] = True
    unfinished = None
    try:
        run = batch.audit(folder, **options)
    except batch.RunStoppedError as error:
        run, unfinished = batch.load(folder), error
    except KeyboardInterrupt:
        tell("Interrupted. The labels so far are kept, and the same command will resume.")
        return ExitStatus.INTERRUPTED
    labelled = {name for record in run.results for name in record.labels}
    batch.print_report([run], by=[name for name in options.get("ask") or () if name in labelled])
    print("\n".join(_listing(run)))
    if unfinished:
        complain(f"{unfinished}\nThe same command will resume.")
    return ExitStatus.UNFINISHED if unfinished or run.summary.flagged else ExitStatus.DONE


def _listing(run: batch.Results) -> Iterator[str]:
    several = any(record.sample for record in run.results)
    for record in run.results:
        if record.flags:
            name = one_line(record.id)
            yield f"{name} (sample {record.sample})" if several else name
            yield from (f"    {one_line(flag)}" for flag in record.flags)
    summary = run.summary
    yield f"Flagged: {summary.flagged:,} of {plural(summary.passed, 'passing sample')}."
    if summary.passed and not any(record.labels for record in run.results):
        yield "No model has read the transcripts, so hard-coded answers, for one, are not found. See --judge."
