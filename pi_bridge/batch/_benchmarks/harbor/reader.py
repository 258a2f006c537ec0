"""Works out what one Harbor task folder asks for, by Harbor's rules."""

import itertools
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from pi_bridge import Container
from pi_bridge.batch._benchmarks.harbor import config
from pi_bridge.batch._benchmarks.harbor.compose import COMPOSE_FILE, ComposeFile, ComposeService
from pi_bridge.batch._benchmarks.harbor.spec import (
    ContainerSpec,
    Network,
    Networks,
    StepSpec,
    TaskSpec,
    VerifierSpec,
)
from pi_bridge.batch._benchmarks.harbor.uploads import files_to_upload, inside

MAX_TEXT_BYTES = 16 * 2**20
ARTIFACTS = "/logs/artifacts"

_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.I)


class TaskReader:
    """Reads one folder. Whatever is wrong with it is a ``ValueError`` that names the file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._compose_files: dict[str, ComposeFile] = {}
        self.unsupported: list[str] = []
        """The features that `read` has met, and that we cannot give the task."""
        text = self._text("task.toml")
        try:
            self.config = msgspec.convert(tomllib.loads(text), config.TaskConfig, strict=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"task.toml: {error}") from None

    def read(self) -> TaskSpec:
        task = self.config
        # A task without steps is one step that lives in the task's own folder.
        steps = task.steps or [
            config.StepConfig("", verifier=config.VerifierConfig(task.verifier.timeout_sec))
        ]
        if len({step.name for step in steps}) < len(steps):
            raise ValueError("task.toml: two steps have the same name")
        if (self._folder / _home(steps[0]) / "trajectory.json").is_file():
            self.unsupported.append("the earlier conversation in trajectory.json")
        users = {_user(step.agent.user, task.agent.user) for step in steps}
        if len(users) > 1:
            self.unsupported.append("steps whose agents are different users")
        networks = [self._networks(step) for step in steps]
        changes = len({mode for each in networks for mode in (each.between, each.agent, each.verifier)}) > 1
        environment = task.environment
        return TaskSpec(
            container=self._container(
                environment,
                "environment",
                environment.docker_image,
                networks[0].between,
                min(users),
                dynamic_network=changes,
            ),
            healthcheck=environment.healthcheck,
            skills_dir=environment.skills_dir,
            mcp_servers=tuple(environment.mcp_servers),
            solution_variables=task.solution.env,
            steps=tuple(
                self._step(step, each if changes else None, is_last=step is steps[-1])
                for step, each in zip(steps, networks, strict=True)
            ),
            final_reward_only=task.multi_step_reward_strategy == "final",
        )

    def _step(self, step: config.StepConfig, networks: Networks | None, *, is_last: bool) -> StepSpec:
        home = _home(step)
        solution = next(iter(self._existing(f"{home}solution", "solution")), None)
        has_solution = solution and "solve.sh" in files_to_upload(self._folder, solution)
        least = {} if step.min_reward is None else step.min_reward
        return StepSpec(
            name=step.name,
            instruction=self._instruction(f"{home}instruction.md"),
            seconds=step.agent.timeout_sec or self.config.agent.timeout_sec,
            workdir=next(iter(self._existing(f"{home}workdir")), None) if step.name else None,
            healthcheck=step.healthcheck,
            solution=solution if has_solution else None,
            verifier=self._verifier(step, f"{home}tests"),
            min_rewards=least if isinstance(least, dict) else {"reward": least},
            networks=networks,
            is_last=is_last,
        )

    def _verifier(self, step: config.StepConfig, own_tests: str) -> VerifierSpec:
        shared = self.config.verifier
        container, has_tests = None, False
        if self._is_separate(step):
            container, has_tests = self._verifier_container(step, own_tests)
        tests = [] if has_tests else self._existing("tests", own_tests)
        uploaded = {name for folder in tests for name in files_to_upload(self._folder, folder)}
        if not has_tests and "test.sh" not in uploaded and not self.unsupported:
            raise ValueError(f"{own_tests}/test.sh is missing, or .harborignore leaves it out")
        hooks = (*shared.collect, *step.verifier.collect)
        artifacts = [
            config.Artifact(each) if isinstance(each, str) else each
            for each in (*self.config.artifacts, *step.artifacts)
        ]
        if all(artifact.source.rstrip("/") != ARTIFACTS for artifact in artifacts):
            artifacts.insert(0, config.Artifact(ARTIFACTS))
        named = {each.service for each in hooks} | {each.service or "main" for each in artifacts}
        unknown = named - self._compose("environment").services
        if unknown:
            raise ValueError(f"task.toml names the service {min(unknown)!r}, which {COMPOSE_FILE} lacks")
        return VerifierSpec(
            tests=tuple(tests),
            seconds=step.verifier.timeout_sec,
            user=_user(step.verifier.user, shared.user),
            variables=shared.env | step.verifier.env,
            container=container,
            hooks=hooks,
            artifacts=tuple(artifacts),
        )

    def _verifier_container(self, step: config.StepConfig, own_tests: str) -> tuple[ContainerSpec, bool]:
        """The container of a separate verifier, and whether its image holds the tests."""
        task = self.config
        environment = step.verifier.environment or task.verifier.environment or task.environment
        network = self._network(step.verifier, task.verifier, environment)
        candidates = [(step.verifier.environment, own_tests)] if step.name else []
        for declared, folder in [*candidates, (task.verifier.environment, "tests")]:
            image = declared.docker_image if declared else None
            if image or self._defines_container(folder):
                return self._container(environment, folder, image, network, ""), True
        return self._container(environment, "environment", task.environment.docker_image, network, ""), False

    def _container(
        self,
        environment: config.EnvironmentConfig,
        folder: str,
        image: str | None,
        network: Network,
        user: str,
        *,
        dynamic_network: bool = False,
    ) -> ContainerSpec:
        compose = self._compose(folder)
        service = compose.only_main or ComposeService()
        features = {
            "a TPU": environment.tpu,
            environment.os.capitalize(): environment.os.lower() != "linux",
            "a service that shares the folders of /logs": compose.shares_logs,
        }
        self.unsupported += [feature for feature, used in features.items() if used]
        has_dockerfile = inside(self._folder, f"{folder}/Dockerfile").is_file()
        image = image or (None if has_dockerfile else service.image)
        if not (image or has_dockerfile or self.unsupported) and compose.only_main:
            raise ValueError(f"task.toml has no docker_image, and there is no {folder}/Dockerfile")
        plain_files = (
            folder == "environment" and self._existing(folder) and not self._defines_container(folder)
        )
        # These are left out where they are not used, so that the fingerprints of stored runs hold.
        rare: dict[str, Any] = {"dynamic_network": dynamic_network, "gpus": environment.gpus}
        if not compose.only_main:
            rare |= {"compose": compose.name, "compose_variables": compose.variables(environment, image)}
        return ContainerSpec(
            image=image,
            build=folder if has_dockerfile and not image else None,
            arguments={
                "network": service.network_mode != "none" and network,
                "cpus": environment.cpus or None,
                "memory": environment.memory_mb * 2**20 if environment.memory_mb else None,
                "user": user or None,
                "workdir": environment.workdir or service.working_dir,
                "build_timeout": environment.build_timeout_sec,
                **{name: value for name, value in rare.items() if value},
            },
            variables=service.variables | environment.env,
            upload=folder if plain_files else None,
        )

    def _compose(self, folder: str) -> ComposeFile:
        if folder not in self._compose_files:
            self._compose_files[folder] = ComposeFile(self._folder, folder)
        return self._compose_files[folder]

    def _networks(self, step: config.StepConfig) -> Networks:
        task, only_main = self.config, self._compose("environment").only_main
        if only_main and only_main.network_mode == "none":
            return Networks(between=False, agent=False, verifier=False)
        agent = self._network(step.agent, task.agent, task.environment)
        is_separate = self._is_separate(step)
        verifier = agent if is_separate else self._network(step.verifier, task.verifier, task.environment)
        # A container that needs no other change is not changed for a phase in which the task runs nothing.
        runs_between = task.steps or task.environment.healthcheck or task.verifier.collect or not only_main
        between = self._network(task.environment) if runs_between or agent != verifier else agent
        return Networks(between=between, agent=agent, verifier=verifier)

    def _network(self, *phases: config.PhaseConfig) -> Network:
        """Return the network of the first table that has a mode."""
        phase = next(each for each in phases if each.network_mode)
        if phase.network_mode != "allowlist":
            return phase.network_mode == "public"
        hosts = [f"[{host}]" if host.count(":") > 1 else host for host in phase.allowed_hosts or ()]
        if any("/" in host and "://" not in host for host in hosts):
            self.unsupported.append("a range of addresses in an allow-list")
            return False
        return Container("any", network=hosts).network or False

    def _is_separate(self, step: config.StepConfig) -> bool:
        return (step.verifier.environment_mode or self.config.verifier.environment_mode) == "separate"

    def _defines_container(self, folder: str) -> bool:
        return any((self._folder / folder / name).is_file() for name in ("Dockerfile", COMPOSE_FILE))

    def _existing(self, *folders: str) -> list[str]:
        return [folder for folder in dict.fromkeys(folders) if inside(self._folder, folder).is_dir()]

    def _instruction(self, name: str) -> str:
        lines = itertools.dropwhile(
            lambda line: _CANARY.fullmatch(line.strip()), self._text(name).split("\n")
        )
        text = "\n".join(itertools.dropwhile(lambda line: not line.strip(), lines))
        if not text:
            raise ValueError(f"{name} is empty")
        return text

    def _text(self, name: str) -> str:
        path = inside(self._folder, name)
        if not path.is_file():
            raise ValueError(f"{name} is missing")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise ValueError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not UTF-8 text") from None


def _home(step: config.StepConfig) -> str:
    return f"steps/{step.name}/" if step.name else ""


def _user(*choices: config.User) -> str:
    return next((str(user) for user in choices if user is not None), "")
