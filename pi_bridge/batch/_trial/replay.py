"""Makes a stored sample's work again: a scripted model gives its recorded calls to the real tools."""

import re
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from attrs import define, evolve

from pi_bridge import AsyncEnvironment, AsyncPool, Limits, Task, open_pool
from pi_bridge._spelling import spelled
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._store.records import Artefacts, Manifest, Record
from pi_bridge.batch._trial.outcomes import NOT_REPRODUCED, UnscoredError
from pi_bridge.sandbox import Sandbox
from pi_bridge.testing import Call, Reply, Request, ScriptedModel
from pi_bridge.testing._replay import Paths, folders_of
from pi_bridge.types._chat import Json, as_answer, is_answer, system_of, text_of, uncompacted
from pi_bridge.types._option_checks import BUILTIN_TOOLS
from pi_bridge.types._snapshot import Entry

_FINAL_ANSWER = "final_answer"
"""It only hands over the typed answer, which the record has."""
_FILE_HEADER = re.compile(r"^(?:diff --git |index |(?:new file|deleted file|old|new) mode ).*", re.MULTILINE)
_LONG_HASH = re.compile(r"(?<=[ .][0-9a-f]{12})[0-9a-f]+(?=\.\.| |$)")


@define
class _RecordedCall:
    call: Call
    result: Json | None = None


class RecordedWork:
    """What the agent of one step did."""

    def __init__(self, path: list[Entry]) -> None:
        self.offered = [tool["name"] for tool in system_of(path)[1]] or None
        """`None` if the run did not record its tools."""
        self.answer = ""
        self.turns: list[list[_RecordedCall]] = []
        self.departure: str | None = None
        self._folders = folders_of(path)
        waiting: list[tuple[str, _RecordedCall]] = []
        for message in uncompacted(path):
            if is_answer(message):
                answer = as_answer(message)
                self.answer = answer["content"] or self.answer
                calls = [
                    each for each in answer.get("tool_calls", ()) if each["function"]["name"] != _FINAL_ANSWER
                ]
                waiting = [(each["id"], _RecordedCall(Call(**each["function"]))) for each in calls]
                # The calls of a cut-off answer never ran.
                if waiting and message.get("stopReason") != "length":
                    self.turns.append([call for _, call in waiting])
            elif message["role"] == "toolResult":
                own = (call for name, call in waiting if name == message["toolCallId"] and not call.result)
                call = next(own, None)
                if call:
                    call.result = message

    @property
    def calls(self) -> list[_RecordedCall]:
        return [call for turn in self.turns for call in turn]

    def next_step(self, request: Request) -> Reply:
        """The next turn's calls, unless one has ended otherwise than it did. Their output may differ."""
        results = [message for message in request.messages if message["role"] == "tool_result"]
        recorded = [each.result or {} for each in self.calls]
        for number, (then, now) in enumerate(zip(recorded, results, strict=False), 1):
            if now["is_error"] != bool(then.get("isError")):
                outcome = "failed, and had succeeded" if now["is_error"] else "succeeded, and had failed"
                self.departure = f"call {number}, of {now['tool_name']}, {outcome}"
        if self.departure or request.turn == len(self.turns):
            return Reply("Done.")
        paths = Paths(self._folders, map(text_of, recorded), request)
        turn = (each.call for each in self.turns[request.turn])
        return Reply(calls=[Call(call.name, paths.moved(call.arguments)) for call in turn])


def replay_obstacle(
    record: Record, artefacts: Artefacts, sandbox: Sandbox | None, run: Manifest
) -> str | None:
    """Why this work is not to be made again."""
    if not sandbox or not sandbox.confines or sandbox.has_fixed_folder:
        return (
            f"recorded commands run only in a sandbox with a fresh folder. Name one with {spelled('sandbox')}"
        )
    if any(settings.get("resume") for settings in run.all_settings):
        return "its agent continued an earlier conversation"
    custom_tools = {name for settings in run.all_settings for name in settings.get("custom_tools") or ()}
    steps = [RecordedWork(path) for path in artefacts._conversations]
    if not steps:
        return "it has no transcript"
    for work in steps:
        for name in (each.call.name for each in work.calls):
            was_offered = work.offered is None or name in work.offered
            if name in custom_tools or (was_offered and name not in BUILTIN_TOOLS):
                return f"it called {name}, which is no built-in tool"
        if not all(each.result for each in work.calls):
            return "one of its calls has no result"
    ended_on_a_call = artefacts.messages[-1].get("is_error")
    return (
        "its time ran out during a call" if record.stop_reason == "time_limit" and ended_on_a_call else None
    )


def has_same_files(diff: str | None, other: str | None) -> bool:
    """Whether two diffs name the same files, modes and hashes. Their hunks may be cut differently."""
    ours, theirs = (
        sorted(_LONG_HASH.sub("", line) for line in _FILE_HEADER.findall(each or ""))
        for each in (diff, other)
    )
    return ours == theirs and (diff is None) == (other is None)


class Replayer:
    """One scripted model and one pool serve all samples. A prompt says whose turn it is."""

    pool: AsyncPool

    def __init__(self) -> None:
        self._playing: dict[str, RecordedWork] = {}
        # Only this format tells a model which calls have failed.
        self.server = ScriptedModel(self._answer, api_format="anthropic")

    async def play(self, work: RecordedWork, env: AsyncEnvironment) -> None:
        """Run the recorded calls again. Raises `UnscoredError` if they do not end as they did."""
        key = uuid.uuid4().hex
        tools = [name for name in BUILTIN_TOOLS if work.offered is None or name in work.offered]
        self._playing[key] = work
        try:
            result = await self.pool.run(Task(key, environment=env, tools=tools))
        finally:
            del self._playing[key]
        if work.departure or not result.ok:
            cause = work.departure or f"it ended with {result.error or result.stop_reason}"
            raise UnscoredError(NOT_REPRODUCED, f"In the replay, {cause}.")

    def _answer(self, request: Request) -> Reply:
        self.server.requests.clear()
        work = self._playing.get(request.prompt)
        return work.next_step(request) if work else Reply("Stopped.")


@asynccontextmanager
async def open_replayer(config: BatchConfig) -> AsyncIterator[Replayer]:
    replayer, given = Replayer(), config.pool_options()
    options = {name: given[name] for name in ("workers", "sessions_per_worker", "secrets", "mask_secrets")}
    limits = Limits(seconds=given["limits"].seconds, repeats=sys.maxsize)
    with replayer.server as server:
        # With the run's key, which a file may hold, the tools give the masks that the calls have.
        provider = evolve(server.provider, api_key=config.provider.api_key)
        async with open_pool(
            provider, server.model, limits=limits, compaction=False, context_files=False, **options
        ) as replayer.pool:
            yield replayer
