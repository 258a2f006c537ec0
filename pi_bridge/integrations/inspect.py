"""Pi as an agent of Inspect AI: `Task(..., solver=agent(), sandbox="docker")`."""

import asyncio
import contextvars
import os
from typing import Any, Unpack

import anyio
import attrs
import inspect_ai.agent
from inspect_ai import model as inspect_model
from inspect_ai.agent import Agent, AgentState
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageTool, ChatMessageUser
from inspect_ai.model._generate_config import active_generate_config
from inspect_ai.model._model import record_and_check_model_usage
from inspect_ai.tool import ToolCall, ToolCallError
from inspect_ai.util import LimitExceededError, sample_limits, sandbox
from inspect_ai.util._sandbox.events import without_sandbox_events

from pi_bridge import Limits, Model, PiError, Provider, RunResult, Task
from pi_bridge.integrations._harness import connect, shared_workers
from pi_bridge.types import Message, RequestEvent, ResponseEvent, Usage
from pi_bridge.types._options import Options

__all__ = ["agent"]


def agent(
    provider: Provider | str | None = None, model: Model | str | None = None, **options: Unpack[Options]
) -> Agent:
    """Make an agent that runs Pi on this machine, and its tools in the sample's sandbox.

    Args:
        provider: Where the model is served. By default, it and `model` are the evaluation's.
        model: The model that answers.
        **options: The options of `PiSession`, apart from those that say where it works.

    Returns:
        An agent, which is also a solver.
    """
    if (provider is None) != (model is None):
        raise TypeError("Give both provider and model, or neither.")
    places = sorted(options.keys() & {"cwd", "environment", "sandbox", "workspace"})
    if places:
        raise TypeError(f"agent() takes no {places[0]}: it works in the sample's sandbox.")
    Task("Mistakes in the options show now.", **options)

    # Inspect writes the arguments of what it registers to its log, and ours can hold a key.
    @inspect_ai.agent.agent(name="pi", description="A coding agent that works in the sandbox.")
    def pi() -> Agent:
        async def execute(state: AgentState) -> AgentState:
            # Inspect's cancellation would cancel each step of the clean-up too, so that gets a task.
            solving = asyncio.create_task(_solve(state, provider, model, options))
            try:
                await asyncio.shield(solving)
            finally:
                solving.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([solving])
            return state

        return execute

    return pi()


async def _solve(
    state: AgentState, provider: Provider | str | None, model: Model | str | None, options: Options
) -> None:
    counted_as, box = inspect_model.get_model(), sandbox()
    if provider is None or model is None:
        provider, model = await asyncio.to_thread(_model_of, counted_as)
    else:
        counted_as = inspect_model.get_model(f"none/{model if isinstance(model, str) else model.name}")
    workers = await shared_workers(provider, model)
    context = contextvars.copy_context()
    exceeded: list[LimitExceededError] = []
    results: list[RunResult[Any]] = []

    async def exec(command: str) -> tuple[int, str]:
        with without_sandbox_events(box):  # they would show our polling, and not the agent's commands
            done = await box.exec(["/bin/sh", "-c", command], concurrency=False)
        return done.returncode, done.stdout + done.stderr

    async def count(task: Task[Any], event: ResponseEvent) -> None:
        if isinstance(event, RequestEvent):
            is_turn = not event.compaction and event.stop_reason not in ("error", "aborted")
            try:
                context.run(record_and_check_model_usage, counted_as, _usage(event.usage), turn=is_turn)
            except LimitExceededError as error:
                exceeded.append(error)
                workers.pool.abort(task.id)

    def report(result: RunResult[Any], _: object) -> None:
        results.append(result)
        state.output = inspect_model.ModelOutput.from_content(str(counted_as), result.text)
        state.output.usage = _usage(result.usage)
        for message in result.messages[1:]:
            state.messages.append(_message(message, counted_as.name))

    async with workers.environment(exec) as env:
        given: dict[str, Any] = {**options, **_prompts(state.messages, options), "detailed_events": True}
        given["limits"] = _limits(options.get("limits") or Limits(), len(state.messages))
        await workers.run(Task(environment=env, on_event=count, **given), report)
    if exceeded:
        raise exceeded[0]
    result = results[0]
    if result.stop_reason == "turn_limit":
        raise LimitExceededError("turn", value=result.turns, limit=result.turns)
    # A context that the agent's own work has filled is its own doing, and is scored.
    if result.stop_reason == "error" and not (result.failure == "context_overflow" and result.turns):
        raise PiError(result.error)


def _model_of(theirs: inspect_model.Model) -> tuple[Provider, Model]:
    provider, _, name = str(theirs).partition("/")
    if provider == "openai-api":  # it is followed by a name for the server
        name = name.partition("/")[2]
    config = theirs.config.merge(active_generate_config())
    sampling = config.model_dump(include={"temperature", "top_p", "top_k", "seed"}, exclude_none=True)
    thinking: Any = "off" if config.reasoning_effort == "none" else config.reasoning_effort
    model = Model(name, thinking=thinking, max_tokens=config.max_tokens, sampling=sampling or None)
    variables = (f"{provider.upper()}_BASE_URL", "INSPECT_EVAL_MODEL_BASE_URL")
    url = theirs.api.base_url or next(filter(None, map(os.environ.get, variables)), None)
    return connect(provider, model, url, theirs.api.api_key)


def _prompts(messages: list[ChatMessage], options: Options) -> dict[str, str]:
    """Turn a sample's messages into a prompt and an addition to the system prompt.

    Pi takes one prompt, so a conversation that has begun is written out in it.
    """
    if any(part.type not in ("text", "reasoning") for each in messages for part in each.content_list):
        raise ValueError("Pi takes only text from a sample. Put other input in the sample's files.")
    system = [message.text for message in messages if message.role == "system"]
    said = [message for message in messages if message.role != "system"]
    has_begun = any(message.role != "user" for message in said)
    return {
        "prompt": "\n\n".join(f"{each.role}: {each.text}" if has_begun else each.text for each in said),
        "append_system_prompt": "\n\n".join([*system, options.get("append_system_prompt") or ""]).strip(),
    }


def _limits(ours: Limits, messages: int) -> Limits:
    """Add Inspect's limits on turns and messages to ours.

    Inspect hears of a turn when its tools are running already, so Pi has to count turns itself.
    """
    theirs, turns = sample_limits(), [ours.turns] if ours.turns else []
    if theirs.turn.remaining is not None:
        turns.append(int(theirs.turn.remaining))
    if theirs.message.limit is not None:  # a turn is an answer and at least one result
        turns.append((int(theirs.message.limit) - messages + 1) // 2)
    return attrs.evolve(ours, turns=max(1, min(turns))) if turns else ours


def _usage(usage: Usage) -> inspect_model.ModelUsage:
    return inspect_model.ModelUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        input_tokens_cache_read=usage.cache_read_tokens,
        input_tokens_cache_write=usage.cache_write_tokens,
        total_cost=usage.cost,
    )


def _message(message: Message, model: str) -> ChatMessage:
    if message["role"] == "user":
        return ChatMessageUser(content=message["content"])
    if message["role"] == "tool_result":
        text = message["content"]
        error = ToolCallError("unknown", text) if message["is_error"] else None
        return ChatMessageTool(
            content=text, tool_call_id=message["tool_call_id"], function=message["tool_name"], error=error
        )
    content: list[inspect_model.Content] = []
    calls = []
    for block in message["content"]:
        if block["type"] == "tool_call":
            calls.append(ToolCall(block["id"], block["name"], block["arguments"]))
        elif block["type"] == "thinking":
            content.append(inspect_model.ContentReasoning(reasoning=block["thinking"]))
        else:
            content.append(inspect_model.ContentText(text=block["text"]))
    return ChatMessageAssistant(content=content, tool_calls=calls or None, model=model)
