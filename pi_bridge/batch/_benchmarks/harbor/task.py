"""A trial by Harbor's rules."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from pi_bridge import AsyncEnvironment, Container, Limits
from pi_bridge.batch._benchmarks.harbor.config import McpServer
from pi_bridge.batch._benchmarks.harbor.shell import (
    SETUP_SECONDS,
    as_root,
    enter_phase,
    prepare,
    wait_until_healthy,
)
from pi_bridge.batch._benchmarks.harbor.skills import describe_skills
from pi_bridge.batch._benchmarks.harbor.spec import StepSpec, TaskSpec
from pi_bridge.batch._benchmarks.harbor.uploads import upload_scripts
from pi_bridge.batch._benchmarks.harbor.variables import resolve, resolve_within
from pi_bridge.batch._benchmarks.harbor.verifier import verify
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._task.score import Score
from pi_bridge.batch._task.task import BatchTask, Work


@frozen(kw_only=True, repr=False)
class HarborTask(BatchTask):
    folder: str
    spec: TaskSpec
    number: int = 0
    """The number of the step that this stands for, from 0."""

    scores_refusals = True
    replayable = False
    passes_variables = False
    score_margin = SETUP_SECONDS  # artifacts may be large

    @property
    def _step(self) -> StepSpec:
        return self.spec.steps[self.number]

    def environment(self) -> dict[str, Any]:
        return {"sandbox": self.spec.container.container(self.folder, self.variables)}

    def other_containers(self) -> Sequence[Container]:
        return [each.container(self.folder, self.variables) for each in self.spec.verifier_containers]

    def identity(self) -> Mapping[str, Any]:
        """What the agent is asked, where it works and how it is graded. The solution is no part of it."""

        def folders(*names: str | None) -> list[Path]:
            return [Path(self.folder, name) for name in names if name]

        spec = self.spec
        environment: list[object] = [spec.container, spec.healthcheck, spec.skills_dir]
        environment += [*folders(*spec.container.folders), *spec.mcp_servers]
        environment += [step.networks for step in spec.steps if step.networks]
        verifier: list[object] = [spec.final_reward_only]
        for step in spec.steps:
            separate = step.verifier.container
            tests = folders(
                *step.verifier.tests, *(set(separate.folders) - {separate.upload} if separate else ())
            )
            environment.append((step.name, step.seconds, step.healthcheck, folders(step.workdir)))
            verifier.append((step.verifier, step.min_rewards, tests))
        prompts = [step.prompt for step in self.steps()]
        return {"prompt": prompts, "environment": environment, "verifier": verifier}

    async def set_up(self, env: AsyncEnvironment) -> None:
        await prepare(env, self.folder, self.spec.container)

    async def start(self, env: AsyncEnvironment) -> None:
        if self.spec.healthcheck:
            await wait_until_healthy(env, self.spec.healthcheck, user="")

    def steps(self) -> Sequence[BatchTask]:
        return [
            evolve(
                self,
                number=number,
                prompt=step.instruction if number else self.prompt,
                check_seconds=step.verifier.seconds,
            )
            for number, step in enumerate(self.spec.steps)
        ]

    async def begin(self, env: AsyncEnvironment) -> None:
        step = self._step
        await enter_phase(env, step, "between")
        if self.number and self.spec.steps[self.number - 1].verifier.container is None:
            # The tests of the step before must not be seen.
            await as_root(env, "rm -rf /tests /logs/verifier/* /logs/verifier/.[!.]*")
        if step.workdir:
            await env.upload({str(env.cwd): Path(self.folder, step.workdir)})
            if Path(self.folder, step.workdir, "setup.sh").exists():
                command = f"bash {shlex.quote(str(env.cwd / 'setup.sh'))}"
                ran = await env.exec(command, timeout=SETUP_SECONDS)
                if ran.exit_code != 0:
                    raise SetupFailed(f"The setup.sh of step {step.name} failed: {ran.output[-4000:]}")
        if step.healthcheck:
            await wait_until_healthy(env, step.healthcheck, user=None)

    async def agent_options(self, env: AsyncEnvironment) -> dict[str, Any]:
        await enter_phase(env, self._step, "agent")
        seconds = self._step.seconds
        options: dict[str, Any] = {"limits": Limits(seconds=seconds)} if seconds else {}
        skills = await describe_skills(env, self.spec.skills_dir) if self.spec.skills_dir else ""
        if skills:
            options["append_system_prompt"] = skills
        servers = {server.name: self._described(server) for server in self.spec.mcp_servers}
        if servers:
            options["mcp_servers"] = await env.mcp_servers(servers)
        return options

    def _described(self, server: McpServer) -> dict[str, Any]:
        if server.transport == "stdio":
            return {"command": server.command, "args": server.args}
        headers = {name: resolve_within(value, self.variables) for name, value in server.headers.items()}
        return {"url": server.url, "headers": headers, "type": "sse" if server.transport == "sse" else "http"}

    @property
    def has_reference(self) -> bool:
        return all(step.solution for step in self.spec.steps)

    async def reference(self, env: AsyncEnvironment) -> str | None:
        """Run the task's solution. As with an agent, only the verifier judges it, not its exit status."""
        step = self._step
        await enter_phase(env, step, "agent")
        await upload_scripts(env, self.folder, filter(None, [step.solution]), "/solution")
        variables = {
            "DEBIAN_FRONTEND": "noninteractive",
            **resolve(self.spec.solution_variables, self.variables),
        }
        seconds = (step.seconds or SETUP_SECONDS) * self.timeout_multiplier
        ran = await env.exec("/solution/solve.sh", timeout=seconds, env=variables)
        return ran.output

    @property
    def verifier_paths(self) -> Sequence[str]:
        return ["/tests", "/logs/verifier"]

    @property
    def scores_from_files(self) -> bool:
        return all(step.verifier.container for step in self.spec.steps)

    async def score(self, work: Work) -> Score:
        return await verify(work, self.folder, self._step, self.variables)

    def goes_on(self, scores: Sequence[Score]) -> bool:
        least = self.spec.steps[len(scores) - 1].min_rewards
        return all(scores[-1].scores.get(name, -math.inf) >= value for name, value in least.items())

    def combine(self, scores: Sequence[Score]) -> Score:
        if not self.spec.steps[0].name:
            return scores[0]
        by_name = {step.name: score for step, score in zip(self.spec.steps, scores, strict=False)}
        counted = scores[-1:] if self.spec.final_reward_only else scores
        names = dict.fromkeys(name for score in counted for name in score.scores)
        return Score(
            {name: sum(score.scores.get(name, 0) for score in counted) / len(counted) for name in names},
            passed=None if names else False,
            output="\n".join(f"Step {name}:\n{score.output}" for name, score in by_name.items()),
            exit_code=scores[-1].exit_code,
            details={"steps": {name: score.scores for name, score in by_name.items()}},
            warnings=list(dict.fromkeys(warning for score in scores for warning in score.warnings)),
            files={path: content for score in scores for path, content in score.files.items()},
        )
