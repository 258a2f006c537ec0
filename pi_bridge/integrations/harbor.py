"""Pi as an agent of Harbor: `harbor run --agent pi_bridge.integrations.harbor:Agent`."""

import asyncio
import uuid
from typing import Any, cast

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base as harbor_errors
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat
from pydantic import Field

import pi_bridge
from pi_bridge import Limits, Model, PiError, Price, RunResult, Task
from pi_bridge.batch._benchmarks.harbor.skills import describe_skills
from pi_bridge.batch._exports.atif import trajectory
from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._store.records import Artefacts
from pi_bridge.batch._store.transcript import with_conversation
from pi_bridge.integrations._harness import Workers, connect, shared_workers
from pi_bridge.journal import TaskLog
from pi_bridge.runtime import find_runtime
from pi_bridge.types import ApiFormat, RequestEvent, ThinkingLevel

__all__ = ["Agent"]

_FORMATS: dict[ModelApiFormat, ApiFormat] = {
    ModelApiFormat.OPENAI_CHAT_COMPLETIONS: "completion",
    ModelApiFormat.OPENAI_RESPONSES: "response",
    ModelApiFormat.ANTHROPIC_MESSAGES: "anthropic",
    ModelApiFormat.GOOGLE_GENERATE_CONTENT: "google",
    ModelApiFormat.BEDROCK_CONVERSE: "bedrock",
}
# Harbor decides by the name of an exception whether a trial is tried again, and whether its reward counts.
_ERRORS: dict[str, type[Exception]] = {
    "rate_limited": harbor_errors.ApiRateLimitError,
    "stalled": harbor_errors.ApiResponseStalledError,
    "unauthorized": harbor_errors.AgentAuthenticationError,
    "out_of_credit": harbor_errors.ApiUsageLimitError,
    "context_overflow": harbor_errors.ContextWindowExceededError,
    "refused": harbor_errors.AgentSafetyRefusalError,
}


class RuntimeRequestError(RuntimeError):
    """The sandbox or a worker failed. Under this name, Harbor does not grade the trial."""


class PiOptions(AgentOptions):
    max_turns: int | None = Field(None, description="The most answers of the model in one trial.")
    max_cost: float | None = Field(None, description="The most US dollars for one trial.")
    max_tokens: int | None = Field(None, description="The most tokens of one answer.")
    context_window: int | None = Field(None, description="The model's context window, in tokens.")
    temperature: float | None = Field(None, description="The sampling temperature.")
    price: tuple[float, float] | None = Field(None, description="Dollars per million tokens, in and out.")
    tools: list[str] | None = Field(None, description="Pi's tools to offer.")
    collect_rollout_details: bool = Field(False, description="Record token ids, from vLLM or SGLang.")


class Agent(BaseAgent):
    """Pi runs on this machine, and its tools in Harbor's environment, where nothing is installed."""

    capabilities = AgentCapabilities(
        atif=True, base_url=True, reasoning_effort=True, skills=True, mcp_servers=True
    )
    MODEL_CONNECTION = ModelConnectionSpec(
        supported_api_formats=list(_FORMATS), base_url_destination_names={"default": None}
    )
    options_model = PiOptions
    options: PiOptions
    _workers: Workers

    @staticmethod
    def name() -> str:
        return "pi-bridge"

    def version(self) -> str:
        return pi_bridge.__version__

    @property
    def extra_env(self) -> dict[str, str]:
        """What Harbor gives to commands inside: `--agent-env` without the model's key."""
        key = self.model_connection.api_key
        return {name: value for name, value in super().extra_env.items() if not key or value != key}

    async def setup(self, environment: BaseEnvironment) -> None:
        """Start the workers, if this is the first trial, before the agent's clock runs."""
        provider, _, name = (self.model_name or "").partition("/")
        if not name:
            raise harbor_errors.ModelNotFoundError("Give --model PROVIDER/MODEL: see `pi-bridge models`.")
        connection, options = self.model_connection, self.options
        model = Model(
            name,
            _FORMATS[connection.model_api_format] if connection.model_api_format else None,
            cast(ThinkingLevel | None, options.reasoning_effort),
            context_window=options.context_window,
            max_tokens=options.max_tokens,
            price=Price(*options.price) if options.price else None,
            sampling=None if options.temperature is None else {"temperature": options.temperature},
        )
        url, key = connection.user_supplied_base_url, connection.api_key
        self._workers = await shared_workers(*await asyncio.to_thread(connect, provider, model, url, key))

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        async def exec(command: str) -> tuple[int, str]:
            done = await environment.exec(command)
            return done.return_code, (done.stdout or "") + (done.stderr or "")

        results: list[RunResult[Any]] = []

        def report(result: RunResult[Any], log: TaskLog | None) -> None:
            results.append(result)
            _fill(context, result)
            self._write_trajectory(result, log)

        options = self.options
        try:
            async with self._workers.environment(exec) as env:
                skills = await describe_skills(env, self.skills_dir) if self.skills_dir else ""
                task = Task(
                    instruction,
                    id=f"{uuid.uuid4()}/agent",  # a transcript knows an agent's log by this ending
                    environment=env,
                    append_system_prompt=f"{skills}\n\n{self._describe_mcp_servers()}".strip(),
                    limits=Limits(turns=options.max_turns, cost=options.max_cost),
                    tools=options.tools,
                    token_ids=options.collect_rollout_details,
                )
                await self._workers.run(task, report)
        except (PiError, ValueError, OSError) as error:
            raise RuntimeRequestError(str(error)) from error
        if results[0].stop_reason == "error":
            raise _error_of(results[0])

    def _describe_mcp_servers(self) -> str:
        """List the task's MCP servers for the system prompt, since only commands inside can reach them."""
        lines = [
            f"- {each.name} ({each.transport}): {each.url or ' '.join([each.command or '', *each.args])}"
            for each in self.mcp_servers
        ]
        return "\n".join(["You can reach these MCP servers from your shell:", *lines]) if lines else ""

    def _write_trajectory(self, result: RunResult[Any], log: TaskLog | None) -> None:
        artefacts = with_conversation(Artefacts(), [log] if log else [])
        name = self.session_id or str(result.id)
        atif = trajectory(artefacts, result.usage, name, find_runtime().pi_version, self.model_name or "")
        self.logs_dir.mkdir(parents=True, exist_ok=True)
        path = self.logs_dir / "trajectory.json"
        path.unlink(missing_ok=True)  # the folder is mounted inside, where the agent could leave a link
        with path.open("xb") as file:
            file.write(to_json(atif))


def _fill(context: AgentContext, result: RunResult[Any]) -> None:
    usage = result.usage
    context.n_input_tokens = usage.total_tokens - usage.output_tokens
    context.n_cache_tokens, context.n_output_tokens = usage.cache_read_tokens, usage.output_tokens
    context.cost_usd = usage.cost
    context.metadata = {"stop_reason": result.stop_reason, "turns": result.turns}
    # After a summary, the prompts no longer continue the earlier ones.
    segments: list[list[RequestEvent]] = [[]]
    for request in result.requests:
        if request.compaction:
            segments.append([])
        elif request.completion_token_ids is not None:
            segments[-1].append(request)
    context.rollout_details = [
        {
            "prompt_token_ids": [list(turn.prompt_token_ids or ()) for turn in turns],
            "completion_token_ids": [list(turn.completion_token_ids or ()) for turn in turns],
            "logprobs": [list(turn.logprobs or ()) for turn in turns],
        }
        for turns in segments
        if turns
    ] or None


def _error_of(result: RunResult[Any]) -> Exception:
    if result.failure is None:
        return RuntimeRequestError(result.error)
    if result.http_status == 403:  # it is about the account, and no refusal of the model's
        return harbor_errors.AgentAuthenticationError(result.error)
    return _ERRORS.get(result.failure, harbor_errors.ApiError)(result.error)
