"""``pi-bridge run``"""

from pathlib import Path
from typing import Annotated, Unpack

from cyclopts import Parameter

from pi_bridge import Model, PiError, Provider, batch
from pi_bridge.batch._reports import ending
from pi_bridge.batch.options import RunOptions
from pi_bridge.cli._flags import with_flags
from pi_bridge.cli._output import FLAG, ExitStatus, complain, plain, tell
from pi_bridge.cli._traces import export_traces


@with_flags
def run(
    tasks: Path | None = None,
    /,
    *,
    out: Annotated[Path, Parameter(metavar="DIR")],
    provider: Provider,
    model: Model,
    dry_run: Annotated[bool, FLAG] = False,
    **options: Unpack[RunOptions],
) -> int:
    """Run and grade a file of tasks. The same command again resumes.

    Args:
        tasks: JSON Lines (gzipped too), a JSON array, CSV, TSV or Parquet. One row is one task.
            Or a task folder in Harbor's format, or a folder of them. Or what --benchmark reads.
        out: The folder for the results.
        dry_run: Check everything, show the first task and stop.
    """
    if dry_run:
        print(plain(_describe(batch.plan(tasks, out, provider, model, **options))))
        return ExitStatus.DONE
    options["progress"] = True
    if options.get("traces"):
        export_traces()
    try:
        results = batch.run(tasks, out, provider, model, **options)
    except KeyboardInterrupt:
        tell(ending.interrupted(out))
        return ExitStatus.INTERRUPTED
    except PiError as error:
        if isinstance(error, ValueError) or not (out / "run.json").exists():
            raise
        complain(ending.stopped_by(str(error)))
        return ExitStatus.UNFINISHED
    batch.print_report([results])
    if results.planned > len(results.results):
        complain(ending.left_unfinished(results, options.get("budget")))
        return ExitStatus.UNFINISHED
    return ExitStatus.DONE


def _describe(plan: batch.Plan) -> str:
    lines = list(plan.notes)
    if plan.first_task:
        lines.append("\nThe first task:")
    for name, value in plan.first_task.items():
        text = ", ".join(value) if isinstance(value, dict) else str(value)
        lines.append(f"  {name:12} " + text.strip().replace("\n", "\n" + " " * 15))
    return "\n".join([*lines, "\nThis was a dry run: no model was called and nothing was written."])
