"""The options of a batch, in groups that its functions and commands share.

Those that sessions and pools take too come from the library's groups.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from pi_bridge.batch import _option_checks as option_check
from pi_bridge.batch._named import function_or_name
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._task.score import Score
from pi_bridge.types import ApiFormat, Model, Provider, StrPath
from pi_bridge.types import _checks as check
from pi_bridge.types import _recorded as recorded
from pi_bridge.types._option import Option
from pi_bridge.types._options import (
    BehaviourOptions,
    CommandOptions,
    InheritEnv,
    PromptOptions,
    ReportingOptions,
    RequestOptions,
    RunLimits,
)
from pi_bridge.types._pool_options import Adaptive, Budget, OutageSeconds, PoolSize, Recoveries, TaskEvents

__all__ = [
    "AgentOptions",
    "AuditOptions",
    "CheckOptions",
    "DaskOptions",
    "JudgeOptions",
    "LimitOptions",
    "ModelOptions",
    "RunOptions",
    "RunnerOptions",
    "SampleOptions",
    "SandboxOptions",
    "ScoreOptions",
    "TaskOptions",
    "VerifyOptions",
    "WorkerOptions",
]

Check = Callable[..., bool | float | Mapping[str, float] | Score]
"""`check(row, result, folder)` says whether a task passed."""

MAX_SAMPLES = 10_000
MAX_ATTEMPTS = 100
_PROGRESS = Option("Show progress on stderr.", default=False, flag=False)


class ModelOptions(RequestOptions, total=False):
    """How the model is asked."""

    api_key_env: Annotated[
        str | None, Option("The name of the environment variable that holds the key.", metavar="NAME")
    ]
    default_api_format: Annotated[
        ApiFormat | None,
        Option(
            "The API to use, in place of the catalogue's, if neither the model nor the run folder has one.",
            flag=False,
        ),
    ]
    outage_seconds: Annotated[OutageSeconds, {"default": 3600}]
    adaptive: Adaptive


class TaskOptions(TypedDict, total=False):
    """Which tasks there are."""

    template: Annotated[
        StrPath | None,
        Option(
            "The name of a shipped template, such as humaneval, or a TOML file that maps rows to tasks.",
            record=lambda template: template and Path(template).name,
            metavar="NAME|FILE",
        ),
    ]
    benchmark: Annotated[
        str | Callable[..., Iterable[Any]] | None,
        Option(
            "A function that supplies the tasks, or its name. It gets the path of the tasks, if any.",
            check=function_or_name,
            record=lambda benchmark: getattr(benchmark, "__name__", type(benchmark).__name__),
            metavar="MODULE:NAME",
        ),
    ]
    ids: Annotated[
        Iterable[str],
        Option(
            "Only the tasks with this id; globs work.",
            default=(),
            check=option_check.ids,
            flag="id",
            metavar="GLOB",
        ),
    ]
    where: Annotated[
        Iterable[str] | Mapping[str, object],
        Option(
            "Only the tasks whose metadata has this value. Values for one field are alternatives.",
            default=(),
            check=option_check.conditions,
            metavar="FIELD=VALUE",
        ),
    ]
    failed_in: Annotated[
        StrPath | None, Option("Only the tasks that have a failed result in this run folder.", metavar="DIR")
    ]
    skip_unsupported: Annotated[
        bool,
        Option(
            "Leave out the tasks that need a feature that is not supported, and run the rest.", default=False
        ),
    ]
    first: Annotated[
        int | None, Option("Only this many rows from the top, of those that are left.", check=check.count)
    ]
    shard: Annotated[
        tuple[int, int] | None,
        Option("(i, n): only the i-th of n parts, counted from 1.", check=option_check.shard),
    ]


class AttemptOptions(TypedDict, total=False):
    """How often an agent may try."""

    attempts: Annotated[
        int,
        Option(
            "Tries for each sample. An agent that fails sees the check's output and goes on.",
            default=1,
            check=partial(check.count, most=MAX_ATTEMPTS),
            record=True,
        ),
    ]


class SampleOptions(AttemptOptions, total=False):
    """How often each task is run."""

    samples: Annotated[
        int, Option("Results per task, for pass@k.", default=1, check=partial(check.count, most=MAX_SAMPLES))
    ]
    verify: Annotated[
        bool, Option("First try a template's reference solutions, and refuse if they fail.", default=True)
    ]
    restart_paused: Annotated[
        bool, Option("Give up the work of paused samples, and start them afresh.", default=False)
    ]


class CheckOptions(TypedDict, total=False):
    """How work is scored."""

    check: Annotated[
        Check | str | None,
        Option(
            "A Python function `check(row, result, folder)`, or its name. It returns a boolean, a number, "
            "a dict of names to numbers or a `Score`, and may take `env` and `pool` too.",
            check=option_check.check_function,
            record={"python_check": lambda check: check is not None, "check": recorded.function},
            metavar="MODULE:NAME",
        ),
    ]
    check_seconds: Annotated[
        float | None,
        Option(
            "Seconds per check; otherwise the task's own limit, or 300.", check=check.positive, record=True
        ),
    ]
    match: Annotated[
        Literal["contains", "exact", "number", "regex"] | None,
        Option("How `expect` is compared; otherwise as the task says, or `contains`.", record=True),
    ]
    check_apart: Annotated[
        bool, Option("Check in a fresh environment that gets only the diff.", default=False, record=True)
    ]
    max_artifact_mb: Annotated[
        int,
        Option(
            "MiB of artifacts that each step of a Harbor task stores.",
            default=64,
            check=check.count,
            metavar="N",
        ),
    ]


Judge = Annotated[
    str | Model | None,
    Option(
        "The model that grades tasks with a `rubric`: PROVIDER/MODEL, or one at the agents' endpoint.",
        check=partial(option_check.name_or, Model),
        record=lambda judge: getattr(judge, "name", judge),
        metavar="MODEL",
    ),
]
JudgeProvider = Annotated[
    str | Provider | None,
    Option(
        "Where the judge is served, if that does not follow from its name.",
        check=partial(option_check.name_or, Provider),
        record=lambda provider: provider if isinstance(provider, str) else provider.name or provider.base_url,
        metavar="NAME|URL",
    ),
]


class JudgeOptions(TypedDict, total=False):
    """The model that grades tasks by their `rubric`."""

    judge: Judge
    judge_provider: JudgeProvider


class LimitOptions(TypedDict, total=False):
    """What a task and the whole batch may use."""

    limits: Annotated[RunLimits, {"help": "Caps on each task. It has an hour unless `seconds` is given."}]
    budget: Annotated[
        Budget,
        {
            "help": "Dollars for all the work together. For a run folder, earlier runs count too.",
            "check": option_check.dollars,
        },
    ]


class AgentOptions(PromptOptions, BehaviourOptions, total=False):
    """What agents know and can do."""

    output: Annotated[
        Any,
        Option(
            "A class or JSON Schema that each answer must fit, as for `Task`.",
            record=recorded.output,
            flag=False,
        ),
    ]


class PlaceOptions(CommandOptions, total=False):
    """Those of `SandboxOptions` that apply without tasks too."""

    image: Annotated[str | None, Option("Short for `sandbox=Container(image)`.", flag=False)]
    pass_env: Annotated[
        Iterable[str],
        Option(
            "Environment variables that commands get, beside a minimal set.",
            default=(),
            check=option_check.variable_names,
            record=sorted,
        ),
    ]
    inherit_env: Annotated[InheritEnv, {"default": False}]
    cpus: Annotated[
        float | None,
        Option("Cores for each container, in place of its own limit.", check=check.positive, record=True),
    ]
    memory: Annotated[
        str | int | None,
        Option(
            "Memory for each container, as in 8g, in place of its own limit.",
            check=option_check.memory,
            record=True,
            metavar="SIZE",
        ),
    ]


class SandboxOptions(PlaceOptions, total=False):
    """Where commands run, and what they see."""

    compose_allow: Annotated[
        Iterable[str],
        Option(
            "Keys, such as cap_add, with which tasks' compose files may reach this machine.",
            default=(),
            check=option_check.compose_keys,
            metavar="KEY",
        ),
    ]
    timeout_multiplier: Annotated[
        float,
        Option(
            "Multiply the time limits of agents, checks and builds, apart from those that you give.",
            default=1,
            check=option_check.multiplier,
            record=True,
            metavar="FACTOR",
        ),
    ]
    prune_history: Annotated[
        bool,
        Option(
            "Remove all beyond HEAD from the git repositories in a container's working folder.",
            default=False,
            record=True,
        ),
    ]


class WorkerOptions(PoolSize, total=False):
    """How many agents run at once; on Dask, on each worker."""

    concurrency: Annotated[
        int | None,
        Option(
            "Agents at once; on Dask, on each worker. It chooses the Node processes for the machine.",
            check=check.count,
            metavar="N",
        ),
    ]
    recoveries: Recoveries


class DaskOptions(TypedDict, total=False):
    """Running on a cluster."""

    dask: Annotated[
        str | Any | None,
        Option("The Dask scheduler to run on, as its address or a client.", metavar="ADDRESS"),
    ]
    send_secrets: Annotated[
        bool,
        Option(
            "Send the key, headers and passed variables to the Dask workers, which otherwise read their own.",
            default=False,
        ),
    ]


class VerifyOptions(TaskOptions, CheckOptions, SandboxOptions, WorkerOptions, total=False):
    """All that `batch.verify` takes."""

    progress: Annotated[bool, _PROGRESS]


class ScoreOptions(VerifyOptions, ModelOptions, JudgeOptions, LimitOptions, total=False):
    """All that `batch.score` takes."""

    output: Annotated[Any, Option("The class of the answers, for a Python check.", flag=False)]
    replay: Annotated[
        bool,
        Option(
            "Make each sample's work again from its recorded tool calls, not from its diff.", default=False
        ),
    ]


class AuditOptions(ModelOptions, total=False):
    """All that `batch.audit` takes."""

    judge: Annotated[
        Judge,
        {"help": "The model that reads each pass: PROVIDER/MODEL, or one at the run's endpoint."},
    ]
    judge_provider: JudgeProvider
    ask: Annotated[
        Mapping[str, str] | None,
        Option(
            "Have the judge label every sample by a question, under a name.",
            check=option_check.questions,
            metavar="NAME=QUESTION",
        ),
    ]
    budget: Annotated[
        Budget, {"help": "Dollars for all audits of this folder.", "check": option_check.dollars}
    ]
    concurrency: Annotated[int, Option("Transcripts that are read at once.", default=8, check=check.count)]
    progress: Annotated[bool, _PROGRESS]


class RunnerOptions(
    ModelOptions,
    AttemptOptions,
    CheckOptions,
    JudgeOptions,
    LimitOptions,
    AgentOptions,
    SandboxOptions,
    WorkerOptions,
    ReportingOptions,
    total=False,
):
    """All that `batch.Runner` takes."""

    on_event: TaskEvents


class RunOptions(
    ModelOptions,
    TaskOptions,
    SampleOptions,
    CheckOptions,
    JudgeOptions,
    LimitOptions,
    AgentOptions,
    SandboxOptions,
    WorkerOptions,
    DaskOptions,
    ReportingOptions,
    total=False,
):
    """All that `batch.run` takes."""

    progress: Annotated[bool, _PROGRESS]
    on_event: TaskEvents
    on_result: Annotated[
        Callable[[Record], object] | None,
        Option(
            "`on_result(record)`, called in a thread for each new result once it is stored, one at a time.",
            check=check.function,
            flag=False,
        ),
    ]
