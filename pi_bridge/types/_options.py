"""The options of sessions, tasks, pools and environments, in groups that batches and commands share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pi_bridge._workspace.spec import Workspace

from . import _checks as check
from . import _option_checks as option_check
from . import _recorded as recorded
from ._checks import StrPath
from ._environment import BaseEnvironment
from ._hooks import AfterTool, Approve, BeforeTool, OnQuestion, OnStop
from ._limits import Limits, recorded_limits
from ._mcp import mcp_servers
from ._model import Model, Provider, as_model, as_provider
from ._option import Option
from ._sandbox import Sandbox
from ._tools import CustomTool

DEFAULT_TOOLS = option_check.BUILTIN_TOOLS[:4]


def _texts(paths: Sequence[Path]) -> list[str]:
    return [str(path) for path in paths]


def _hook_option(help: str) -> Option:
    """A hook of which a pool and its task can each have one, so that it is held as a tuple."""
    return Option(help, check=option_check.hook, empty=(), worker=bool, record=recorded.function, flag=False)


Cwd = Annotated[
    StrPath,
    Option(
        "The folder to work in. It is no boundary: for that, use `sandbox`.",
        default=".",
        check=check.folder,
        worker=str,
    ),
]
FreshFolder = Annotated[
    Workspace | None, Option("A fresh folder to work in, in place of `cwd`. Its changes make the diff.")
]
InheritEnv = Annotated[
    bool,
    Option(
        "Whether commands get this process's variables, without the API key or, in a sandbox, any secret.",
        default=True,
        record=True,
    ),
]
Skills = Annotated[
    Sequence[StrPath] | None,
    Option(
        "`SKILL.md` files, or folders that hold them.",
        check=option_check.existing_paths,
        empty=(),
        worker=_texts,
        record=recorded.files,
        flag="skill",
    ),
]
RunLimits = Annotated[Limits | None, Option("Caps on each run.", empty=Limits(), record=recorded_limits)]


class RequestOptions(TypedDict, total=False):
    """How the model is asked."""

    retries: Annotated[int, Option("Further tries of a request after a transient failure.", default=3)]
    stall_timeout: Annotated[
        float | None,
        Option(
            "Seconds without progress from the model before a request fails.",
            default=300,
            check=check.positive,
            worker=True,
        ),
    ]


class PromptOptions(TypedDict, total=False):
    """The agent's prompt and tools, which `PiSession` takes by position too."""

    system_prompt: Annotated[
        str,
        Option(
            "Text that replaces Pi's own prompt, unless it is empty.",
            default="",
            worker=True,
            record=True,
            metavar="TEXT",
        ),
    ]
    tools: Annotated[
        Sequence[str] | None,
        Option(
            "The built-in tools. The default is read, bash, edit and write; grep, find and ls exist too.",
            check=option_check.builtin_tools,
            empty=DEFAULT_TOOLS,
            worker=True,
            record=lambda names: sorted(DEFAULT_TOOLS if names is None else names),
        ),
    ]
    custom_tools: Annotated[
        Sequence[CustomTool] | None,
        Option(
            "Python functions that the agent can call.",
            check=option_check.custom_tools,
            empty=(),
            worker=lambda tools: [tool._spec() for tool in tools],
            record={"custom_tools": recorded.tool_names, "custom_tool_code": recorded.custom_tools},
            flag=False,
        ),
    ]


class BehaviourOptions(TypedDict, total=False):
    """What else an agent knows, and who has a say in what it does."""

    append_system_prompt: Annotated[
        str,
        Option("Text to add to the system prompt.", default="", worker=True, record=True, metavar="TEXT"),
    ]
    compaction: Annotated[
        bool, Option("Whether a context that fills up is summarised.", default=True, worker=True, record=True)
    ]
    skills: Skills
    extensions: Annotated[
        Sequence[StrPath] | None,
        Option(
            "Pi extensions, folders of them, or Pi packages. They get a worker of their own.",
            check=option_check.existing_paths,
            empty=(),
            worker=_texts,
            record=recorded.files,
            flag="extension",
        ),
    ]
    mcp_servers: Annotated[
        Mapping[str, Mapping[str, Any]] | None,
        Option(
            "MCP servers by name, each with a `command` or a `url`.",
            check=mcp_servers,
            empty={},
            record=recorded.mcp_servers,
        ),
    ]
    context_files: Annotated[
        bool | Sequence[StrPath],
        Option(
            "Whether to read the AGENTS.md files in and above the working folder, or which files instead.",
            default=True,
            check=option_check.context_files,
            worker=lambda value: value if isinstance(value, bool) else _texts(value),
            record=lambda value: value if isinstance(value, bool) else recorded.files(value),
        ),
    ]
    before_tool: Annotated[
        BeforeTool | None, _hook_option("Called with each tool call. It returns new arguments, or `None`.")
    ]
    approve: Annotated[
        Approve | None,
        _hook_option(
            "Called with each call as it will run. `True` allows it, a string denies it and says why, "
            "and `Defer()` ends the run until `continue_run`."
        ),
    ]
    after_tool: Annotated[
        AfterTool | None,
        _hook_option(
            "Called with each call and its result, before anything records that. It returns new content, "
            "`None`, or `Stop(reason)`. With this hook, a turn's calls run one after another."
        ),
    ]
    on_question: Annotated[
        OnQuestion | None,
        Option(
            "Called with each `Question` of an extension. It returns the answer.",
            worker=bool,
            record=recorded.function,
            flag=False,
        ),
    ]
    on_stop: Annotated[
        OnStop | None,
        Option(
            "Called with the result so far whenever the agent has finished. It returns text that sends the "
            "agent back to work, under the run's limits, or `None`.",
            record=recorded.function,
            flag=False,
        ),
    ]
    resume: Annotated[
        StrPath | Mapping[str, Any] | None,
        Option(
            "A session file or a snapshot to continue.",
            check=option_check.resume,
            record=recorded.conversation,
            flag=False,
        ),
    ]


class CommandOptions(TypedDict, total=False):
    """Where commands run, and what they see."""

    sandbox: Annotated[
        Sandbox | None,
        Option(
            "What confines commands and the built-in tools; by default `Confined()` in a workspace.",
            record={"sandbox": lambda box: box and type(box).__name__, "sandbox_options": recorded.sandbox},
        ),
    ]
    env: Annotated[
        Mapping[str, str | None] | None,
        Option(
            "Variables to set for commands. In Python, `None` as a value removes one.",
            check=check.variables,
            empty={},
            record=sorted,
            metavar="NAME=VALUE",
        ),
    ]
    secrets: Annotated[
        Mapping[str, str] | None,
        Option(
            "Variables that commands get, and whose values are masked wherever an agent prints them.",
            check=option_check.secrets,
            empty={},
            record=sorted,
        ),
    ]
    mask_secrets: Annotated[
        bool,
        Option(
            "Whether secrets are masked in tools' results and in what is stored: keys, `secrets`, and "
            "values that are named like one in this process's variables or in ignored `.env` files.",
            default=True,
            worker=True,
            record=True,
        ),
    ]


class ReportingOptions(TypedDict, total=False):
    """What a run tells of itself."""

    detailed_events: Annotated[
        bool,
        Option(
            "Whether each `DetailedEvent`, such as one for every model request, is delivered too.",
            default=False,
            worker=True,
            flag=False,
        ),
    ]
    token_ids: Annotated[
        bool,
        Option(
            "Whether to ask vLLM or SGLang for each turn's token ids and log probabilities, for training.",
            default=False,
            worker=True,
            record=True,
        ),
    ]
    traces: Annotated[
        bool,
        Option(
            "Whether runs, model requests and tool calls become OpenTelemetry spans. It needs the extra "
            "`traces`. Python uses your program's tracer provider, and the command the OTEL_ variables.",
            default=False,
            check=option_check.traces,
        ),
    ]


class CommonOptions(RequestOptions, BehaviourOptions, CommandOptions, ReportingOptions, total=False):
    """The options of every agent, except those that `PiSession` takes by position."""

    inherit_env: InheritEnv
    limits: RunLimits
    fallback: Annotated[
        Sequence[tuple[Provider | str, Model | str]] | None,
        Option(
            "`(provider, model)` pairs. A run goes on with the next when its model stays unavailable, "
            "rate limited or out of credit.",
            check=option_check.fallback,
            empty=(),
        ),
    ]
    prompt_templates: Annotated[
        Sequence[StrPath] | None,
        Option(
            "Markdown files, or folders of them, that `command` can send.",
            check=option_check.existing_paths,
            empty=(),
            worker=_texts,
        ),
    ]
    workspace: FreshFolder
    environment: Annotated[
        BaseEnvironment | None,
        Option(
            "An open environment to work in, in place of `cwd`, `workspace` and `sandbox`.",
            check=option_check.open_environment,
        ),
    ]
    subfolder: Annotated[
        StrPath,
        Option(
            "Where in the working folder the agent starts, such as one package of a repository.",
            default=".",
            check=option_check.subfolder,
        ),
    ]


class Options(PromptOptions, CommonOptions, total=False):
    """What a session, a pool or a task accepts."""

    cwd: Cwd
    persist: Annotated[
        bool, Option("Whether to keep the history in Pi's format, under `cwd/.pi/`.", default=False)
    ]


class Overrides(Options, total=False):
    """What a task, a pool's session or a fork may change."""

    provider: Annotated[
        Provider | str,
        Option(
            'Where the model is served: a `Provider`, a name such as "anthropic", or a URL.',
            check=as_provider,
        ),
    ]
    model: Annotated[Model | str, Option("The model that answers, or its id.", check=as_model)]


class LifeOptions(TypedDict, total=False):
    """What belongs to a session's whole life, and so to no task or fork."""

    key: Annotated[
        str | None,
        Option(
            "Any text, under which the journal keeps the conversation, workspace, checkpoints and cost. "
            "The same key brings them back, in any process and after any stop."
        ),
    ]
    budget: Annotated[
        float | None, Option("US dollars for its whole life. No request starts once they are spent.")
    ]


class OwnJournalOptions(LifeOptions, total=False):
    """The same for a session that has no pool to give it a journal."""

    journal: Annotated[
        StrPath | None, Option("The folder in which it is kept under its `key`.", check=check.path)
    ]


class SessionOptions(Options, OwnJournalOptions, total=False):
    """The keyword arguments of `open_session`."""


class KeywordOptions(CommonOptions, OwnJournalOptions, total=False):
    """The options that `PiSession` takes only by keyword."""


class PoolSessionOptions(Overrides, LifeOptions, total=False):
    """The keyword arguments of a pool's `session`."""


class EnvironmentOptions(CommandOptions, total=False):
    """The keyword arguments of `Environment`, `open_environment` and a pool's `environment`."""

    workspace: FreshFolder
    cwd: Cwd
    inherit_env: InheritEnv
    skills: Annotated[Skills, {"help": "Skills that its agents will use, for a sandbox to show."}]
    baseline: Annotated[bool, Option("Whether to record the files now, for `diff`.", default=True)]
    key: Annotated[
        str | None,
        Option(
            "A name under which it is kept on disk. Closing it, or the death of Python, then only pauses it: "
            "its processes end, and the next environment with this key has its files and baseline.",
            check=check.words,
        ),
    ]
