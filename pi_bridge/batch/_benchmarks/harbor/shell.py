"""The commands that every Harbor container needs, whether an agent or a verifier works in it."""

from pathlib import Path
from typing import Literal

import trio

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._benchmarks.harbor.config import Healthcheck
from pi_bridge.batch._benchmarks.harbor.spec import ContainerSpec, StepSpec
from pi_bridge.batch._errors import SetupFailed

LOGS = "/logs/agent /logs/verifier /logs/artifacts"
SETUP_SECONDS = 3600


async def as_root(env: AsyncEnvironment, command: str, service: str | None = None) -> str:
    """Run a command of ours that must succeed, even if the agent has removed the working folder."""
    ran = await env.exec(command, timeout=SETUP_SECONDS, cwd="/", user="0", service=service)
    if ran.exit_code != 0:
        raise SetupFailed(f"`{command}` failed in the container: {ran.output[-2000:]}")
    return ran.output


async def prepare(env: AsyncEnvironment, task: str, container: ContainerSpec) -> None:
    """Make the folders for logs, and upload the files of an environment that has no Dockerfile."""
    await as_root(env, f"mkdir -p {LOGS} && chmod 777 {LOGS}")
    if container.upload:
        await env.upload({str(env.cwd): Path(task, container.upload)})


async def enter_phase(
    env: AsyncEnvironment, step: StepSpec, phase: Literal["between", "agent", "verifier"]
) -> None:
    """Give the task's container the network of this phase."""
    if step.networks:
        await env.set_network(getattr(step.networks, phase))


async def wait_until_healthy(env: AsyncEnvironment, check: Healthcheck, user: str | None) -> None:
    """Poll as Docker does: failures during the start period do not count."""
    counts_from = trio.current_time() + check.start_period_sec
    failures = 0
    while True:
        counts = trio.current_time() >= counts_from
        ran = await env.exec(check.command, timeout=check.timeout_sec, user=user)
        if ran.exit_code == 0:
            return
        if counts:
            failures += 1
        if counts and failures >= check.retries:
            problem = f"The health check `{check.command}` failed {failures} times: {ran.output[-4000:]}"
            raise SetupFailed(problem.rstrip(": \n"))
        await trio.sleep(check.interval_sec if counts else check.start_interval_sec)
