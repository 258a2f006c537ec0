"""A batch's model and checked options: the part of a batch that travels to other machines."""

import inspect
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import psutil
from attrs import asdict, evolve, frozen

from pi_bridge._secrets import Masks, keys_in
from pi_bridge._spelling import spelled
from pi_bridge.batch._config.judge_model import find_judge
from pi_bridge.batch._config.model import (
    holds_secrets,
    model_settings,
    recorded_format,
    with_key_from_here,
)
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._store.settings import ALWAYS_RECORDED
from pi_bridge.batch.options import RunOptions
from pi_bridge.sandbox import Container
from pi_bridge.types import Limits, Model, PoolOptions, Provider, Task, TaskOptions
from pi_bridge.types._model import as_model, as_provider
from pi_bridge.types._option import declared, refuse_unknown
from pi_bridge.types._pool_options import PoolSize

BASE_ENVIRONMENT = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
DEFAULT_TASK_SECONDS = 3600
MOST_AGENTS_PER_WORKER = 250

_DECLARED = declared(RunOptions)
_FOR_POOL = declared(PoolSize, PoolOptions).keys() & _DECLARED.keys()
_FREE_TEXT = ("system_prompt", "append_system_prompt")
_OWN_FOLDER = "each task gets a fresh folder, which the `files`, `dir` or `repo` of its row fills"
_NOT_FOR_BATCHES = {
    "cwd": _OWN_FOLDER,
    "workspace": _OWN_FOLDER,
    "environment": _OWN_FOLDER,
    "fallback": "its score would be of no one model",
    "journal": "it keeps its own in the run folder",
    "persist": "each conversation is kept in the run folder",
    "subfolder": "its checks and its diff start at the top of a task's folder",
    "prompt_templates": "only a session's `command` sends them",
}


@frozen(kw_only=True, repr=False)  # it may hold a key
class BatchConfig:
    provider: Provider
    model: Model
    options: RunOptions
    """Every declared option, checked or at its default."""
    settings: dict[str, Any]
    """What shapes the results beside the tasks and the model's identity. It holds no secret."""
    time_limit_given: bool = False
    has_containers: bool = False
    """Whether some tasks run in a container, where the host's PATH and HOME would be wrong."""

    @classmethod
    def of(
        cls,
        provider: Provider | str,
        model: Model | str,
        given: Mapping[str, Any],
        out: str | os.PathLike[str] | None = None,
    ) -> "BatchConfig":
        """Check the options that were given, and fill in the others. ``out`` is the folder to resume."""
        provider, model = as_provider("provider", provider), as_model("model", model)
        options = {name: option.default for name, option in _DECLARED.items()} | _checked(given)
        if given.get("concurrency") and given.keys() & {"workers", "sessions_per_worker"}:
            size = f"{spelled('workers')} and {spelled('sessions_per_worker')}"
            raise InputError(f"{spelled('concurrency')} chooses {size}: give it or them.")
        for_tasks = {name: options[name] for name in given if name in declared(TaskOptions)}
        # Making a task checks `output` and the agents' options now, not at the first sample.
        Task("The type of its answer is checked.", output=options["output"], **for_tasks)
        _refuse_async(options)
        if model.api_format is None:
            recorded = None if out is None else recorded_format(out, model)
            model = evolve(model, api_format=recorded or options["default_api_format"])
        image = options["image"]
        if image:
            if options["sandbox"]:
                raise InputError("Give an image or a sandbox, not both: a container is a sandbox.")
            options["sandbox"] = Container(image)
        # Without a time limit, a command that never ends would hold the run for ever.
        limits = options["limits"] or Limits()
        options["limits"] = evolve(limits, seconds=limits.seconds or DEFAULT_TASK_SECONDS)
        settings = _record(options) | model_settings(provider, model)
        if options["judge"]:
            found = find_judge(options["judge"], options["judge_provider"], provider, model)
            options["judge_provider"], options["judge"] = found
        config = cls(provider=provider, model=model, options=cast(RunOptions, options), settings=settings)
        masks = config.masks()
        if masks:
            settings |= {name: masks.hide(settings[name]) for name in _FREE_TEXT if name in settings}
        return evolve(config, time_limit_given=limits.seconds is not None)

    @property
    def judge(self) -> tuple[Provider, Model] | None:
        """Where the judge is served, and its model."""
        judge, place = self.options["judge"], self.options["judge_provider"]
        if not isinstance(judge, Model):
            return None
        return place if isinstance(place, Provider) else self.provider, judge

    def on_judge(self) -> "BatchConfig":
        """The config whose pool runs on the judge's model."""
        provider, model = self.judge or (self.provider, self.model)
        return evolve(self, provider=provider, model=model).changed(judge=model, judge_provider=provider)

    def limits_with(self, own: Limits | None) -> Limits:
        """The batch's limits, with a task's own in the place of those that the user did not give."""
        limits = self.options["limits"] or Limits()
        given = asdict(limits) | ({} if self.time_limit_given else {"seconds": None})
        limits = evolve(
            limits,
            **{name: value for name, value in asdict(own or Limits()).items() if value and not given[name]},
        )
        if self.time_limit_given or not limits.seconds:
            return limits
        return evolve(limits, seconds=limits.seconds * self.options["timeout_multiplier"])

    def variables(self, *, minimal: bool, passed: bool = True) -> dict[str, str | None]:
        """What the options name for commands, with a minimal environment and with `pass_env` if asked."""
        base = {name: os.environ[name] for name in BASE_ENVIRONMENT if minimal and name in os.environ}
        withheld = () if passed else self.settings.get("pass_env", ())
        named = self.options["env"] or {}
        return {**base, **{name: value for name, value in named.items() if name not in withheld}}

    @property
    def slots(self) -> int:
        """How many agents run at once on one machine."""
        return self.options["concurrency"] or self.options["workers"] * self.options["sessions_per_worker"]

    def at_most(self, agents: int) -> "BatchConfig":
        """The same, with no worker that so few agents would leave idle."""
        agents = max(agents, 1)
        if concurrency := self.options["concurrency"]:
            return self.changed(concurrency=min(concurrency, agents))
        return self.changed(workers=min(self.options["workers"], agents))

    def masks(self) -> Masks | None:
        """The secrets that the options name or imply, or `None` if masking is off."""
        if not self.options["mask_secrets"]:
            return None
        masks = Masks()
        masks.learn(self.options["secrets"] or {}, self.options["env"] or {})
        for provider in (self.provider, self.options["judge_provider"]):
            if isinstance(provider, Provider):
                key = None if callable(provider.api_key) else provider.api_key
                fields = {**(provider.headers or {}), **(provider.query or {}), "API_KEY": key}
                masks.add_keys(keys_in(fields.items()))
        return masks

    def changed(self, **options: Any) -> "BatchConfig":
        """A copy with other values, which are neither checked nor recorded."""
        return evolve(self, options=cast(RunOptions, {**self.options, **options}))

    def with_secrets(self) -> "BatchConfig":
        """Read the key and the passed variables from this process's environment."""
        provider = self.provider
        variable = self.options["api_key_env"]
        if variable is not None:
            provider = evolve(provider, api_key=_read_key(variable))
        passed = {name: _read_passed(name) for name in self.options["pass_env"]}
        env = {**passed, **(self.options["env"] or {})}
        return evolve(self, provider=provider).changed(env=env, api_key_env=None, pass_env=())

    def with_secrets_to_send(self) -> "BatchConfig":
        """The config for machines that have no keys, not even in a named provider's usual variable."""
        config = self.with_secrets()
        if config.options["judge_provider"] and config.judge:
            config = config.changed(judge_provider=with_key_from_here(*config.judge))
        return evolve(config, provider=with_key_from_here(config.provider, config.model))

    def without_secrets(self) -> "BatchConfig":
        """The config for machines that read their own key and variables."""
        keyless, consent = evolve(self.provider, api_key=""), spelled("send_secrets=True")
        if holds_secrets(self.provider if self.options["api_key_env"] is None else keyless):
            raise InputError(
                f"A key, header or query is not sent to Dask workers unless you pass {consent}. "
                f"Or name the variable that holds the key on each worker, with {spelled('api_key_env')}."
            )
        judge = self.options["judge_provider"]
        if isinstance(judge, Provider) and holds_secrets(judge):
            raise InputError(f"The judge's key is not sent to Dask workers unless you pass {consent}.")
        if self.options["secrets"]:
            raise InputError(
                f"{spelled('secrets', '--secret')} is not sent to Dask workers unless you pass {consent}. "
                f"Or name a variable that each worker has, with {spelled('pass_env')}."
            )
        return evolve(self, provider=keyless)

    def hiding(self, *paths: str | os.PathLike[str]) -> "BatchConfig":
        """Put these paths out of the agents' sight, if the sandbox can."""
        sandbox = self.options["sandbox"]
        return self.changed(sandbox=sandbox.hiding(*paths)) if sandbox else self

    def sized(self, container: Container) -> Container:
        """The container with the cores and the memory that the options give every one."""
        cpus, memory = self.options["cpus"], self.options["memory"]
        return evolve(container, cpus=cpus or container.cpus, memory=memory or container.memory)

    def refuse_container_options(self) -> None:
        """Call it where nothing runs in a container, so that none of these is ignored."""
        for name in ("cpus", "memory", "prune_history"):
            if self.options.get(name):
                raise InputError(f"{spelled(name)} applies to containers, and no task runs in one.")

    def pool_options(self) -> dict[str, Any]:
        """The keywords of `open_pool` on this machine, where commands get a minimal environment."""
        options: dict[str, Any] = {name: value for name, value in self.options.items() if name in _FOR_POOL}
        options["env"] = self.variables(minimal=not self.has_containers)
        agents = self.options["concurrency"]
        if agents:
            workers = max(min(agents, _cores()), math.ceil(agents / MOST_AGENTS_PER_WORKER))
            options |= {"workers": workers, "sessions_per_worker": math.ceil(agents / workers)}
        return options


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The batch's own options in their checked form, and the pool's as a pool takes them."""
    for name in given:
        if name in _NOT_FOR_BATCHES:
            raise InputError(f"A batch takes no {name}: {_NOT_FOR_BATCHES[name]}.")
    refuse_unknown(given, _DECLARED)
    options = {}
    for name, value in given.items():
        value = list(value) if isinstance(value, Iterator) else value  # it is read more than once
        try:
            checked = _DECLARED[name].checked(name, value)
        except ValueError as error:
            raise InputError(str(error)) from None
        options[name] = value if name in _FOR_POOL else checked
    return options


def _cores() -> int:
    """Count the cores that this process may use. A Node process keeps one busy at most."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _refuse_async(options: Mapping[str, Any]) -> None:
    tools = {f"tool {tool.name!r}": tool.fn for tool in options["custom_tools"] or ()}
    for name, value in {**options, **tools}.items():
        if inspect.iscoroutinefunction(value) and name != "on_event":
            raise TypeError(
                f"{name} must be a plain function, not an async one: a batch calls it in a thread"
            )


def _record(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a run folder records.

    A default is left out, so that a new option makes no stored run look different.
    """
    settings = {}
    for name, option in _DECLARED.items():
        if not option.record:
            continue
        entries = option.record if isinstance(option.record, Mapping) else {name: option.record}
        value = options[name]
        for key, describe in entries.items():
            if key in ALWAYS_RECORDED or value != option.default:
                entry = describe(value) if callable(describe) else value
                if key in ALWAYS_RECORDED or entry not in ([], {}):
                    settings[key] = entry
    return settings


def _read_key(name: str) -> str:
    key = os.environ.get(name, "").strip()
    if key:
        return key
    if re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        raise InputError(
            f"{spelled('api_key_env')}: the environment variable {name} is not set, or is empty."
        )
    # What was given may be the key itself, so it is not repeated.
    raise InputError(
        f"{spelled('api_key_env')} takes the name of a variable that is set, such as OPENAI_API_KEY."
    )


def _read_passed(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"{spelled('pass_env')}: the environment variable {name} is not set.")
    return os.environ[name]
