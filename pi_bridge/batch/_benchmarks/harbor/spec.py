"""A Harbor task with every default and override worked out. Paths are relative to its folder."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from pi_bridge import Container
from pi_bridge.batch._benchmarks.harbor.config import Artifact, CollectHook, Healthcheck, McpServer
from pi_bridge.batch._benchmarks.harbor.variables import named_within, required, resolve

Network = bool | tuple[str, ...]


@frozen(kw_only=True)
class ContainerSpec:
    image: str | None
    build: str | None
    arguments: dict[str, Any]
    """The other arguments of ``Container``. Its ``compose_variables`` are not yet resolved."""
    variables: dict[str, str]
    """Not yet resolved."""
    upload: str | None
    """A folder whose files go into the working folder."""

    @property
    def folders(self) -> list[str]:
        """The task's folders that the container is made from."""
        compose = self.arguments.get("compose")
        names = (self.build, self.upload, compose and posixpath.dirname(compose))
        return list(dict.fromkeys(filter(None, names)))

    @property
    def variable_tables(self) -> list[dict[str, str]]:
        return [self.variables, self.arguments.get("compose_variables", {})]

    def located(self, folder: str | Path) -> dict[str, Any]:
        """The arguments of ``Container`` for a task in this folder, without the variables."""
        given = {"image": self.image, "build": self.build, **self.arguments}
        return given | {key: str(Path(folder, given[key])) for key in ("build", "compose") if given.get(key)}

    def container(self, folder: str, passed: Mapping[str, str]) -> Container:
        own, of_compose = (resolve(table, passed) for table in self.variable_tables)
        arguments = self.located(folder)
        arguments.update(variables=own, compose_variables=of_compose)
        return Container(**arguments)


@frozen(kw_only=True)
class VerifierSpec:
    tests: tuple[str, ...]
    """The folders that make /tests, later ones on top. None if the verifier's image holds it."""
    seconds: float
    user: str
    """Empty for the image's own."""
    variables: dict[str, str]
    container: ContainerSpec | None
    """Of a separate verifier."""
    hooks: tuple[CollectHook, ...]
    artifacts: tuple[Artifact, ...]


@frozen(kw_only=True)
class Networks:
    """What the task's container can reach in each phase of a step."""

    between: Network
    agent: Network
    verifier: Network


@frozen(kw_only=True)
class StepSpec:
    name: str
    """Empty in a task without steps."""
    instruction: str
    seconds: float | None
    workdir: str | None
    healthcheck: Healthcheck | None
    solution: str | None
    verifier: VerifierSpec
    min_rewards: dict[str, float]
    networks: Networks | None
    """`None` if the container's network never changes."""
    is_last: bool


@frozen(kw_only=True)
class TaskSpec:
    container: ContainerSpec
    healthcheck: Healthcheck | None
    skills_dir: str | None
    mcp_servers: tuple[McpServer, ...]
    solution_variables: dict[str, str]
    steps: tuple[StepSpec, ...]
    final_reward_only: bool

    @property
    def verifier_containers(self) -> list[ContainerSpec]:
        return [step.verifier.container for step in self.steps if step.verifier.container]

    @property
    def required_variables(self) -> tuple[str, ...]:
        """The host's variables that the task needs, but for the solution's, which only `verify` needs."""
        tables = [
            table for each in (self.container, *self.verifier_containers) for table in each.variable_tables
        ]
        tables += [named_within(server.headers.values()) for server in self.mcp_servers]
        tables += [step.verifier.variables for step in self.steps]
        return tuple(dict.fromkeys(name for table in tables for name in required(table)))
