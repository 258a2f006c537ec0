"""A session's options once they are checked, and how a task's or a fork's combine with them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from pi_bridge._workspace.spec import Workspace

from . import _option
from ._environment import BaseEnvironment
from ._limits import Limits
from ._model import Model, Provider
from ._option import declared
from ._options import Overrides, OwnJournalOptions, SessionOptions
from ._sandbox import Sandbox
from ._tools import CustomTool

PLACES = frozenset({"cwd", "workspace", "environment"})
"""The options that say where an agent works. One replaces the others."""

_CHAINED = ("before_tool", "approve", "after_tool")


@attrs.frozen(kw_only=True, repr=False, these={name: attrs.field() for name in declared(Overrides)})
class Settings:
    """Every declared option as an attribute, in the form that its check returns."""

    # These only tell the type checker more. An option needs no line here.
    provider: Provider
    model: Model
    cwd: Path
    workspace: Workspace | None
    sandbox: Sandbox | None
    environment: BaseEnvironment | None
    custom_tools: tuple[CustomTool, ...]
    limits: Limits
    resume: Path | list[dict[str, Any]] | None
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def of(cls, provider: Provider | str, model: Model | str, options: Mapping[str, Any]) -> "Settings":
        given = checked({"provider": provider, "model": model, **options})
        defaults = {
            name: option.checked(name, option.default)
            for name, option in declared(Overrides).items()
            if name not in given
        }
        return cls(**defaults | given | _placed(given, {}))._consistent()

    def merged(self, changes: Mapping[str, Any]) -> "Settings":
        """Apply checked options: `limits` and `env` merge by field, and every hook on tools has a say."""
        if not changes:
            return self
        limits = attrs.asdict(changes.get("limits", self.limits), filter=lambda _, value: value is not None)
        combined = {
            "limits": attrs.evolve(self.limits, **limits),
            **{name: {**getattr(self, name), **changes.get(name, {})} for name in ("env", "secrets")},
            **{name: getattr(self, name) + changes.get(name, ()) for name in _CHAINED},
        }
        if self.environment and changes.get("sandbox") and not any(map(changes.get, PLACES)):
            raise ValueError("give environment or sandbox, not both: an environment has its sandbox")
        return attrs.evolve(self, **{**changes, **combined, **_placed(changes, self.env)})._consistent()

    def callbacks(self) -> dict[str, Callable[..., Any]]:
        found = {f"tool {tool.name!r}": tool.fn for tool in self.custom_tools}
        for name in _CHAINED:
            found |= {f"{name} hook {number}": hook for number, hook in enumerate(getattr(self, name), 1)}
        for name in ("on_question", "on_stop"):
            if getattr(self, name):
                found[name] = getattr(self, name)
        return found

    def for_worker(self) -> dict[str, object]:
        """The options that the Node worker acts on, as JSON."""
        return {
            name: option.worker(getattr(self, name)) if callable(option.worker) else getattr(self, name)
            for name, option in declared(Overrides).items()
            if option.worker
        }

    def _consistent(self) -> "Settings":
        for tool in self.custom_tools:
            if tool.name in self.tools:
                raise ValueError(
                    f"custom_tools: {tool.name!r} duplicates a built-in tool; "
                    "rename it, or leave that out of tools"
                )
        return self


def settings_and_life(
    provider: Provider | str, model: Model | str, options: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """Check the options of a session that has no pool. The second part is its journal, key and budget."""
    _option.refuse_unknown(options, declared(SessionOptions))
    life, others = _option.split(OwnJournalOptions, options)
    if life["journal"] and life["key"] is None:
        raise ValueError("journal needs a key: the name under which the session is kept there")
    return Settings.of(provider, model, others), life


def checked(options: Mapping[str, Any], group: type = Overrides) -> dict[str, Any]:
    """Check options, each and together, and put them in the form that `Settings` holds."""
    given = _option.checked(group, options)
    places = sorted(filter(given.get, PLACES))
    if len(places) > 1:
        raise ValueError(f"give {places[0]} or {places[1]}, not both: each says where the agent works")
    if given.get("environment") and given.get("sandbox"):
        raise ValueError("give environment or sandbox, not both: an environment has its sandbox")
    secrets = given.get("secrets")
    if secrets:
        given["env"] = {**given.get("env", {}), **secrets}
    return given


def _placed(changes: Mapping[str, Any], env: Mapping[str, str | None]) -> dict[str, Any]:
    """The settings that follow from where these options put the agent. `env` lies beneath their own."""
    if not any(map(changes.get, PLACES)):
        return {}
    placed = {"workspace": changes.get("workspace"), "environment": changes.get("environment")}
    shared = changes.get("environment")
    if shared:
        spec = shared._core.environment.spec
        placed |= {"sandbox": spec.sandbox, "env": {**env, **spec.env, **changes.get("env", {})}}
        if not spec.mask_secrets and "mask_secrets" not in changes:
            placed["mask_secrets"] = False
        if not spec.inherit_env:
            placed["inherit_env"] = False
    return placed
