"""The tables of a Harbor task's ``task.toml``. All are optional, and unknown keys are ignored."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

NetworkMode = Literal["public", "no-network", "allowlist"]
User = str | int | None
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Pause = Annotated[float, Meta(ge=0, le=10**9)]


class Healthcheck(Struct):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class McpServer(Struct):
    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not (self.command if self.transport == "stdio" else self.url):
            raise ValueError(f"the MCP server {self.name!r} lacks its command or its url")


class PhaseConfig(Struct, kw_only=True):
    """A table that may set the network."""

    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] | None = None


class EnvironmentConfig(PhaseConfig):
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    memory: str | int | None = None
    gpus: int | None = None
    tpu: dict[str, Any] | None = None
    mcp_servers: list[McpServer] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = None
    allow_internet: bool | None = None

    def __post_init__(self) -> None:
        """Translate the older spellings."""
        if isinstance(self.memory, str) and self.memory_mb is None:
            size = re.fullmatch(r"\s*(\d+\.?\d*)\s*([KMG])\s*", self.memory.upper())
            if not size:
                raise ValueError(f"memory must be a size such as 2G or 512M, not {self.memory!r}")
            self.memory_mb = int(float(size[1]) * 1024 ** "KMG".index(size[2]) / 1024)
        if self.network_mode is None:
            self.network_mode = "no-network" if self.allow_internet is False else "public"


class AgentConfig(PhaseConfig):
    timeout_sec: Seconds | None = None
    user: User = None


class CollectHook(Struct):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: User = None


class VerifierConfig(PhaseConfig):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: User = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: list[CollectHook] = []

    def __post_init__(self) -> None:
        if self.environment is not None:
            if self.environment_mode == "shared":
                raise ValueError("a shared verifier cannot have an environment of its own")
            self.environment_mode = "separate"


class Artifact(Struct):
    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: str | None = None

    def __post_init__(self) -> None:
        if (
            ".." in f"{self.source}/{self.destination}".split("/")
            or "\0" in f"{self.source}{self.destination}"
        ):
            raise ValueError(f"the paths of the artifact {self.source!r} must not contain .. or NUL")


class StepConfig(Struct):
    name: Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\0]+$")]
    agent: AgentConfig = msgspec.field(default_factory=AgentConfig)
    verifier: VerifierConfig = msgspec.field(default_factory=VerifierConfig)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class Solution(Struct):
    env: dict[str, str] = {}


class TaskConfig(Struct):
    metadata: dict[str, Any] = {}
    agent: AgentConfig = msgspec.field(default_factory=AgentConfig)
    verifier: VerifierConfig = msgspec.field(default_factory=VerifierConfig)
    environment: EnvironmentConfig = msgspec.field(default_factory=EnvironmentConfig)
    solution: Solution = msgspec.field(default_factory=Solution)
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    steps: list[StepConfig] = []
    artifacts: list[str | Artifact] = []
