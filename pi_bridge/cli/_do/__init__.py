"""``pi-bridge do``"""

import os
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated, Unpack

from cyclopts import Parameter

from pi_bridge import Model, PiPool, Provider, batch
from pi_bridge.batch.options import AgentOptions, LimitOptions, ModelOptions, PlaceOptions, WorkerOptions
from pi_bridge.cli._do import kept
from pi_bridge.cli._do.job import DoJob, DoPlan, Outcome
from pi_bridge.cli._do.output import LiveView, Presenter
from pi_bridge.cli._do.place import Location, check_new_branch, place_of
from pi_bridge.cli._do.prompt import read_prompt
from pi_bridge.cli._flags import with_flags
from pi_bridge.cli._output import FLAG, ExitStatus, tell

_COMMAND = Parameter(metavar="COMMAND")


class DoOptions(ModelOptions, LimitOptions, AgentOptions, PlaceOptions, WorkerOptions, total=False):
    pass


@with_flags
def do(
    prompt: str,
    folders: Annotated[list[Path] | None, Parameter(name="DIR")] = None,
    /,
    *,
    provider: Provider,
    model: Model,
    continue_: Annotated[bool, FLAG, Parameter(name="--continue")] = False,
    setup: Annotated[str | None, _COMMAND] = None,
    check: Annotated[str | None, _COMMAND] = None,
    check_seconds: float = 300,
    attempts: int = 1,
    apply: Annotated[bool, FLAG] = False,
    branch: Annotated[str | None, Parameter(metavar="NAME")] = None,
    patch: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    json: Annotated[bool, FLAG] = False,
    **options: Unpack[DoOptions],
) -> int:
    """Run one agent in a fresh copy of each folder, and print its answer and its diff.

    Args:
        prompt: What to do. Piped input is added to it, and `-` takes all of it from standard input.
        folders: The folders to work in; the current one unless given. A repository is copied whole.
        continue_: Follow up on the last `do` in each folder, in its conversation and its files.
        setup: Run this in each fresh copy first. What it changes is no part of the diff.
        check: Run this in each copy, and keep only the work that passes. Without --branch or --patch, it
            implies --apply.
        check_seconds: The time limit of that command.
        attempts: How many tries an agent has at the check. It is shown the output of one that fails.
        apply: Merge each finished agent's diff into its folder.
        branch: Put each finished agent's work on a new branch of its folder's repository.
        patch: Write the diff to this file, in place of printing it.
        json: Print one JSON object for each folder, and nothing else.
    """
    given = {folder.resolve(): folder for folder in folders or [Path()]}.values()
    places = [place_of(folder) for folder in given]
    _check_commands(setup, check, check_seconds, attempts)
    _check_destinations(places, branch, patch)
    earlier = kept.last_in(places) if continue_ else {}
    keywords = batch.pool_options(provider, model, **options)
    apply = apply or (check is not None and branch is None and patch is None)
    plan = DoPlan(read_prompt(prompt), setup, check, check_seconds, attempts, apply, branch)
    keywords["workers"] = min(keywords["workers"], len(places))
    slots = options.get("concurrency") or keywords["workers"] * keywords["sessions_per_worker"]
    if keywords["sandbox"] and not keywords["sandbox"].confines:
        tell("No sandbox: agents run commands with your rights (see --sandbox).")
    keywords["on_event"] = LiveView(text=not json) if len(places) == 1 else None
    presenter = Presenter(json=json, patch=patch, live=len(places) == 1)
    # The pool closes first, so that an error or a second Ctrl-C does not wait for the agents.
    with ThreadPoolExecutor(slots) as threads, PiPool(**keywords) as pool:
        job = DoJob(pool, plan)
        pending = {threads.submit(job.run, place, earlier.get(place)) for place in places}
        status = _present(pending, job, presenter)
    kept.remove_surplus(places)
    return status


def _check_commands(setup: str | None, check: str | None, check_seconds: float, attempts: int) -> None:
    if not check_seconds > 0 or (check is not None and not check.strip()):
        raise batch.InputError("--check takes a command, and --check-seconds a number above 0.")
    if setup is not None and not setup.strip():
        raise batch.InputError("--setup takes a command.")
    if attempts < 1 or (attempts > 1 and check is None):
        raise batch.InputError(
            "--attempts takes a number of at least 1, and needs a --check to try again at."
        )


def _check_destinations(places: list[Location], branch: str | None, patch: Path | None) -> None:
    """Refuse now what would otherwise fail once the agents have been paid."""
    if branch is not None:
        check_new_branch(places, branch)
    if patch is None:
        return
    if len(places) > 1:
        raise batch.InputError("--patch takes the diff of one folder. For several, use --json.")
    can_make = patch.parent.is_dir() and os.access(patch.parent, os.W_OK)
    if patch.is_dir() or not (os.access(patch, os.W_OK) if patch.exists() else can_make):
        raise batch.InputError(f"--patch: {patch} is not a file that can be written.")


def _present(pending: set[Future[Outcome | None]], job: DoJob, presenter: Presenter) -> ExitStatus:
    def present_all() -> None:
        for future in as_completed(set(pending)):
            pending.remove(future)
            outcome = future.result()
            if outcome:
                presenter.present(outcome)

    try:
        present_all()
    except KeyboardInterrupt:
        job.stop()
        present_all()
        return ExitStatus.INTERRUPTED
    return ExitStatus.UNFINISHED if presenter.failures else ExitStatus.DONE
