"""`BatchTask`: one task of a batch, and all that a trial asks of it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import trio
from attrs import Factory, evolve, field, frozen

from pi_bridge import AsyncEnvironment, Container
from pi_bridge.batch._errors import SetupFailed, described
from pi_bridge.batch._task.score import BrokenCheckError, Score
from pi_bridge.batch._task.shell import run_check
from pi_bridge.errors import ExecError, SetupError, WorkspaceError

SETUP_SECONDS = 3600
DEFAULT_CHECK_SECONDS = 300

OpenEnvironment = Callable[..., AbstractAsyncContextManager[AsyncEnvironment]]


@frozen(kw_only=True, repr=False)
class BatchTask:
    """One task of a batch. Its methods do what a row's fields say, and a benchmark overrides those it needs.

    Attributes:
        id: Its name, which no other task of the batch has.
        prompt: What the agent is asked.
        files: Paths with their content, for the workspace.
        dir: A folder to copy as the workspace.
        exclude: Paths in `dir` that are not copied. Its `private_paths` there are added.
        repo: A git URL or path to check out as the workspace.
        commit: What to check out.
        container: The arguments of `Container`.
        setup: A command that runs before the agent.
        on_start: A command that starts services.
        check_files: Paths with their content, written before the check.
        check: A command whose exit status is the verdict.
        check_seconds: The time limit of its check.
        expect: What the final answer is compared with.
        match: How it is compared.
        rubric: What a judge looks for.
        solve_files: The files of the reference solution.
        solve: The command of the reference solution. What it prints is its answer.
        metadata: JSON values that are stored with its results.
        row: What it was made from. A Python check gets this, and no result stores it.
        folder: A folder of its own files, such as hidden tests. It goes along to a Dask worker.
        private_paths: What a sandbox hides from its agent, such as the file that it was read from.
        public_answers: Whether its answer can be downloaded, so that by default its agent reaches no host.
        unsupported: What it needs and cannot get. Such a task is refused or skipped, never run.
        required_variables: Those that the user must pass with `pass_env` or `env`.
        variables: Those that the user has passed. They are filled in where it runs.
        timeout_multiplier: The batch's, which is filled in too. It is for time limits in the task's own code.
        reads_score: Whether `check` may write a score to `$PI_BRIDGE_SCORE`.
        templated_reference: Whether a run tries its reference solution before it pays for an agent.
        fingerprint: Digests of its parts, by which a resume notices a change. A batch fills it in.
    """

    id: str
    prompt: str
    files: dict[str, Any] | None = None
    dir: str | None = None
    exclude: tuple[str, ...] = field(default=(), eq=False)
    repo: str | None = None
    commit: str | None = None
    container: dict[str, Any] | None = None
    setup: str | None = None
    on_start: str | None = None
    check_files: dict[str, Any] | None = None
    check: str | None = None
    check_seconds: float | None = None
    expect: str | None = None
    match: str | None = None
    rubric: str | None = None
    solve_files: dict[str, Any] | None = None
    solve: str | None = None
    metadata: dict[str, Any] = Factory(dict)
    row: Mapping[str, Any] = field(factory=dict, eq=False)
    folder: str | None = None
    private_paths: tuple[str, ...] = field(default=(), eq=False)
    public_answers: bool = False
    unsupported: tuple[str, ...] = ()
    required_variables: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(factory=dict, repr=False)
    timeout_multiplier: float = 1
    reads_score: bool = True
    templated_reference: bool = False
    fingerprint: str = ""

    checks_apart: ClassVar[bool] = False
    """Whether `score` always gets a fresh environment with the diff applied."""
    checks_with_network: ClassVar[bool] = False
    """Whether that fresh environment, if a container, has the network even if the agent's has none."""
    replayable: ClassVar[bool] = True
    """Whether `set_up` and the diff make the agent's work again."""
    prunes_history: ClassVar[bool] = False
    """Whether git repositories in its container lose all beyond `HEAD`, as `prune_history` asks for."""
    passes_variables: ClassVar[bool] = True
    """Whether commands get the variables of `pass_env`, which otherwise are only in `variables`."""
    scores_refusals: ClassVar[bool] = False
    """Whether a model's refusal is graded, in place of being an error."""
    score_margin: ClassVar[float] = 60
    """The seconds that `score` has beyond `Work.time_limit`, for what it does around the tests."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r})"

    # What most benchmarks override

    async def set_up(self, env: AsyncEnvironment) -> None:
        """Prepare a new environment. What this changes is not in the diff.

        Args:
            env: It holds the task's `files`, `dir` or `repo`.

        Raises:
            SetupFailed: It cannot be prepared. Any other exception counts as this one.
        """
        await run_setup(env, "setup", self.setup)

    async def start(self, env: AsyncEnvironment) -> None:
        """Start the task's services: after `set_up`, and after each pause.

        Args:
            env: Where the agent will work.
        """
        await run_setup(env, "on_start", self.on_start)

    async def reference(self, env: AsyncEnvironment) -> str | None:
        """Do the agent's work with the reference solution, for `verify` and to try a check that broke.

        Args:
            env: An environment that is set up and started.

        Returns:
            The reference's final answer, if it has one.
        """
        if self.solve_files:
            await env.upload(self.solve_files)
        return await run_setup(env, "solve", self.solve)

    async def score(self, work: "Work") -> bool | float | Mapping[str, float] | Score:
        """Grade what the agent has left. This may be called again on the same work.

        Args:
            work: The environment, the answer and the diff.

        Returns:
            What a Python check may return.

        Raises:
            BrokenCheckError: There is no verdict. Any other exception counts as this one.
        """
        return await run_check(work)

    @property
    def has_reference(self) -> bool:
        """Whether `reference` solves the task."""
        return bool(self.solve or self.solve_files) or type(self).reference is not BatchTask.reference

    @property
    def has_check(self) -> bool:
        """Whether `score` gives a verdict."""
        return bool(self.check) or type(self).score is not BatchTask.score

    @property
    def verifier_paths(self) -> Sequence[str]:
        """Where `score` keeps its own files. A pass whose agent wrote there is flagged."""
        return list(self.check_files or ())

    @property
    def scores_from_files(self) -> bool:
        """Whether `score` can grade work again from the `files` of its earlier score, in `Work.stored`."""
        return False

    def identity(self) -> Mapping[str, Any] | None:
        """Say what makes it this task, so that a resume notices a change.

        Returns:
            JSON values by the name of each part, in which a `Path` stands for what that folder holds. Only
            the part `verifier` may change before `pi-bridge score`. `None` stands for all its fields, its
            `folder` and the code of its methods.
        """
        return None

    # Environments and agents of a benchmark's own

    def environment(self) -> dict[str, Any]:
        """Say what is special about the task's environment.

        Returns:
            Options of `Environment`, such as `sandbox`, that replace the batch's. `env` is merged.
        """
        return {}

    def other_containers(self) -> Sequence[Container]:
        """Name the containers that `score` will open, so that they are ready before an agent is paid.

        Returns:
            Each as `score` gives it to `Work.open_environment`.
        """
        return []

    async def agent_options(self, env: AsyncEnvironment) -> dict[str, Any]:
        """Say what is special about the task's agent.

        Args:
            env: Where it is about to work.

        Returns:
            Options of `Task`. Their `limits` yield to those that the user has given.
        """
        return {}

    # Tasks of several steps

    def steps(self) -> Sequence["BatchTask"]:
        """Divide the task among agents that work one after another in its environment.

        Returns:
            A task for each step, whose `begin`, `prompt`, `agent_options`, `reference` and `score` are used.
        """
        return [self]

    async def begin(self, env: AsyncEnvironment) -> None:
        """Prepare one step. What this changes is in the diff.

        Args:
            env: As the step before has left it.
        """

    def goes_on(self, scores: Sequence[Score]) -> bool:
        """Decide whether the next step runs.

        Args:
            scores: Those of the steps so far.

        Returns:
            `False` to skip the remaining steps.
        """
        return True

    def combine(self, scores: Sequence[Score]) -> Score:
        """Make one score of the steps' scores.

        Args:
            scores: Those of the steps that ran.

        Returns:
            The task's score: by default, the last step's.
        """
        return scores[-1]


@frozen(kw_only=True)
class Work:
    """What an agent has left after one step of a task, as `BatchTask.score` gets it."""

    task: BatchTask
    """The task, or its step."""
    env: AsyncEnvironment
    """Where the work is."""
    answer: str
    """The final answer, without reasoning."""
    diff: str | None
    """What the agent changed in the working folder, if that could be read."""
    seconds: float | None
    """The batch's time limit for checks, which overrides the task's."""
    open_environment: OpenEnvironment
    """Opens another environment, for `async with`. Its options replace those of the task's."""
    stored: Path | None = None
    """The folder of an earlier score's `files`, if the work is graded from those. `env` is then empty."""
    max_artifact_mb: int = 64
    """How many MiB of `files` the user wants a score to hold at most."""

    @property
    def time_limit(self) -> float:
        """The seconds that the tests have."""
        own = self.task.check_seconds or DEFAULT_CHECK_SECONDS
        return self.seconds or own * self.task.timeout_multiplier


def local_paths(task: BatchTask) -> list[str]:
    """The folders on this machine that the task needs, apart from a ``repo``."""
    tops = (_top(task, key) for key in _container_paths(task))
    return list(dict.fromkeys(path for path in (task.dir, task.folder, *tops) if path))


def relocated(task: BatchTask, paths: Mapping[str, str]) -> BatchTask:
    """The task for a machine on which each of its ``local_paths`` lies elsewhere."""
    moved = {
        key: str(Path(paths[_top(task, key)], path.relative_to(_top(task, key))))
        for key, path in _container_paths(task).items()
    }
    container = task.container and task.container | moved
    dir, folder = (path and paths[path] for path in (task.dir, task.folder))
    return evolve(task, dir=dir, folder=folder, container=container)


def _container_paths(task: BatchTask) -> dict[str, Path]:
    container = task.container or {}
    return {key: Path(container[key]) for key in ("build", "compose") if container.get(key)}


def _top(task: BatchTask, key: str) -> str:
    """The folder that has to travel for one path of its container."""
    path = _container_paths(task)[key]
    if task.folder and path.is_relative_to(task.folder):
        return task.folder
    return str(path.parent if key == "compose" else path)


@contextmanager
def setting_up(seconds: float = SETUP_SECONDS + 60) -> Iterator[None]:
    """Raise `SetupFailed` for an error or a hang in a task's methods, so that it costs only its sample."""
    with _blamed_as(SetupFailed), trio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise SetupFailed(f"Preparing the task took over {seconds:g} seconds.")


@contextmanager
def scoring(seconds: float = math.inf) -> Iterator[None]:
    """Raise `BrokenCheckError` for an error or a hang in `score`, `goes_on` or `combine`."""
    with _blamed_as(BrokenCheckError), trio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise BrokenCheckError(f"score did not return within {seconds:g} seconds.")


@contextmanager
def _blamed_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (SetupFailed, BrokenCheckError, ExecError, WorkspaceError, SetupError):
        raise
    except (Exception, SystemExit) as error:
        raise kind(described(error)) from error


async def run_setup(env: AsyncEnvironment, name: str, command: str | None) -> str | None:
    """Run a command that must succeed, and return its output."""
    if not command:
        return None
    ran = await env.exec(command, timeout=SETUP_SECONDS)
    if ran.exit_code != 0:
        ending = f"took over {SETUP_SECONDS} seconds" if ran.timed_out else f"exited with {ran.exit_code}"
        raise SetupFailed(f"{name} {ending}: {ran.output[-4000:]}".rstrip(": \n"))
    return ran.output
