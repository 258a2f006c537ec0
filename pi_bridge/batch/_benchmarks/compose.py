"""Compose files in a batch: what the options give them, and why one is refused before any model is called."""

import os
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from pi_bridge import Container
from pi_bridge._spelling import spelled
from pi_bridge.batch._benchmarks.harbor import malformed
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.errors import ImageError, SetupError


def with_options(container: Container, options: Mapping[str, Any]) -> Container:
    """Give a compose container the variables that the user has passed, and the keys that are allowed."""
    if not container.compose:
        return container
    return evolve(
        container,
        compose_variables={**_passed(options), **container.compose_variables},
        compose_allow=(*container.compose_allow, *options["compose_allow"]),
    )


def with_refusals(task: BatchTask, options: Mapping[str, Any]) -> BatchTask:
    """The task, with what its compose files cannot get among its `unsupported`. It runs Compose for each."""
    if task.unsupported or not task.container:
        return task
    filled = evolve(task, variables=_passed(options))
    own = filled.environment().get("sandbox") or Container(**task.container)
    containers = [each for each in (own, *filled.other_containers()) if isinstance(each, Container)]
    try:
        keys = {key for each in containers for key in with_options(each, options).unsupported()}
    except ImageError as error:
        return evolve(task, unsupported=malformed(task.id, error).unsupported)
    except SetupError:
        return evolve(task, unsupported=("Docker Compose 2.20 or later, which is not installed",))
    return evolve(task, unsupported=tuple(_cause(key, options) for key in sorted(keys)))


def _cause(key: str, options: Mapping[str, Any]) -> str:
    if key in options["compose_allow"]:
        return f"compose's `{key}`, which is not supported"
    allowing = spelled(f"compose_allow=[{key!r}]", f"--compose-allow {key}")
    return f"compose's `{key}` (if you trust it with this machine, add {allowing})"


def _passed(options: Mapping[str, Any]) -> dict[str, str]:
    named = {name: os.environ.get(name) for name in options["pass_env"]} | dict(options["env"] or {})
    return {name: value for name, value in named.items() if value is not None}
