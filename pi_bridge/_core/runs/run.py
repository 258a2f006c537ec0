"""One send or compaction. It survives workers: after a crash, `execute` takes it on from the mirror.

There is one way to stop a run. `stop` keeps the first reason and sends an abort; the run then drains to
its end frame, so that usage is kept and no late frame reaches the next run.
"""

import itertools
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import trio

from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.history.messages import is_whole, text_of
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.records import (
    Answered,
    Deltas,
    EntryAdded,
    Event,
    RecordStream,
    Started,
    StepChanged,
)
from pi_bridge._core.runs.callbacks import Caller, log_failure
from pi_bridge._core.runs.calls import FINAL_ANSWER, Calls
from pi_bridge._core.runs.content import describe
from pi_bridge._core.runs.details import event_of, step_of
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.exchange import Exchange
from pi_bridge._core.runs.gate import RequestGate
from pi_bridge._core.runs.hooks import Hooks
from pi_bridge._core.runs.meter import Meter
from pi_bridge._core.runs.subagents import SubagentScope
from pi_bridge._core.sinks.journal.state import Attempt
from pi_bridge._core.workers import frames
from pi_bridge._core.workers.channel import SessionChannel
from pi_bridge.errors import JournalError, PiError
from pi_bridge.types import (
    AgentEndEvent,
    CompactionEvent,
    ErrorEvent,
    Limits,
    RequestEvent,
    RetryEvent,
    RunResult,
    StopReason,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolResultEvent,
    TurnEndEvent,
    Usage,
)
from pi_bridge.types._events import latest_tokens
from pi_bridge.types._pending import pending_calls
from pi_bridge.types._settings import Settings
from pi_bridge.types._snapshot import Entry
from pi_bridge.types._task import Prompt

if TYPE_CHECKING:
    from pi_bridge._core.sinks.traces import Spans
    from pi_bridge._core.supervisor import Supervisor

MAX_OUTPUT_TRIES = 4
_NUDGE = f"You have not handed over your answer. Call the {FINAL_ANSWER} tool now, with valid arguments."
_CUT_SHORT: dict[str, StopReason] = {"length": "length", "aborted": "aborted"}
_ids = itertools.count(1)


@attrs.frozen
class Compaction:
    instructions: str


class Run:
    def __init__(
        self,
        supervisor: "Supervisor",
        settings: Settings,
        request: Prompt | Compaction,
        caller: Caller,
        events: EventQueue | None = None,
        parent: SubagentScope | None = None,
    ) -> None:
        self.id = next(_ids)
        self.request, self.events = request, events
        self.records = RecordStream(self.id, parent.records if parent else None)
        if events:
            self.records.sinks.append(partial(events.receive, detailed=settings.detailed_events))
        self._spans: Spans | None = None
        if settings.traces:
            from pi_bridge._core.sinks import traces  # an extra

            self._spans = traces.Spans()
            self.records.sinks.append(self._spans.receive)
        self.task_id: str | int | None = None
        self.requests: list[RequestEvent] = []
        self.refused_hosts: set[str] = set()
        self.step, self.step_since = "starting", time.monotonic()
        self._running_calls: dict[str, tuple[str, float]] = {}
        """The step of each tool call that has no result yet, and when it began."""
        prompt = request if isinstance(request, Prompt) else None
        limits = settings.limits if prompt else Limits()
        self.meter = Meter(limits, supervisor.budget, parent.meter if parent else None)
        self.calls = Calls(settings, prompt.output if prompt else None, caller)
        self.hooks = Hooks(settings, self.calls, caller)
        self.gate = RequestGate(settings.retries, self.meter.clock, self.emit, self.set_step)
        self.endpoint: Endpoint | None = None
        self.fallbacks: list[Endpoint] = []
        """Those that it has not tried yet."""
        self.result: RunResult[Any] | None = None
        """Of a session's run, once it has ended."""
        self.reason: StopReason | None = None
        self.error: str | None = None
        self.text = ""
        self.seconds = 0.0
        self.recoveries = 0
        """How often it has gone on after its worker's death."""
        self.done = trio.Event()
        self._supervisor, self._parent = supervisor, parent
        self._extended = bool(settings.extensions)
        self._has_on_stop = bool(settings.on_stop and prompt and not prompt.is_command)
        self._sent_back: str | None = None
        """What `on_stop` has said, until the conversation holds it."""
        self._began = False
        self._first_entry = self._turns_ended = 0
        self._output_tries = 0
        self._output_problem = f"the agent did not call {FINAL_ANSWER}"
        self._ending: frames.End | None = None
        self._exchange: Exchange | None = None

    async def execute(self, channel: SessionChannel, conversation: Conversation) -> None:
        """Go on until there is a `reason`. Raises BridgeError if the channel breaks first."""
        if not self._began:
            self._began = True
            self.meter.clock.start(self.seconds)
            self._first_entry = self._first_entry or len(conversation.entries)
            assert self.endpoint
            served = (self.endpoint.provider, *self.endpoint.address)
            self.emit(Started(tuple(conversation.entries), self.task_id, *served, channel.secrets))
            await self._recall_answer(conversation)
        try:
            while command := self._next_command(conversation):
                channel.check()
                await self._exchange_with(channel, command)
        finally:
            self.seconds = self.elapsed()
            said = [
                text_of(each) for each in conversation.since(self._first_entry) if each["role"] == "assistant"
            ]
            finished = self.reason == "stop" and not self.calls.answered
            notices = (self._ending and self._ending.text) or ""
            self.text = next((text for text in reversed(said) if text or finished), notices)

    def fall_back(self) -> bool:
        """If the run has failed in a way that the next model could mend, open it again on that one."""
        failure = self.gate.failure
        if self.reason != "error" or not (failure and failure.is_of_the_model and self.fallbacks):
            return False
        self.endpoint = self.fallbacks.pop(0)
        self.emit(RetryEvent(1, f"{failure} Going on with {self.endpoint.address[1]}."))
        self.reason = self.error = self._ending = self.gate.failure = None
        return True

    @property
    def awaits_on_stop(self) -> bool:
        return self._has_on_stop and self.reason == "stop"

    async def ask_on_stop(self, result: RunResult[Any], channel: SessionChannel) -> None:
        """Leave the finished run without a `reason` if the hook sends the agent back to work."""
        self.reason = None  # meanwhile it can be aborted, or run out of time
        self.set_step("on_stop")
        subagents = self._subagent_scope(channel)
        try:
            with self.meter.clock.watch() as time_limit:
                if self.records.flush:
                    await self.records.flush()
                async with subagents.serving():
                    self._sent_back = await self.hooks.judge(result)
            if time_limit.cancelled_caught:
                self.stop("time_limit")
        except JournalError as error:
            self.stop("error", str(error))
        except Exception as error:
            log_failure("on_stop", error)
            self.stop("error", f"The on_stop hook failed with {describe(error)}")
        finally:
            self.seconds = self.elapsed()
        if self._sent_back:
            self._ending, self.calls.answered, self._output_tries = None, False, 0
        else:
            self.stop("stop")

    def final_result(self) -> RunResult[Any]:
        if not self.result:
            raise PiError("The run has not ended. Read its stream to the end, or close it, first.")
        return self.result

    def elapsed(self) -> float:
        """The seconds that count towards the time limit."""
        return self.meter.clock.elapsed if self._began else self.seconds

    @property
    def deadline(self) -> float:
        return self.meter.clock.deadline

    async def restore(self, past: Attempt | None) -> None:
        """Before the run begins, take over what an earlier process did of it. `None` forgets that again."""
        self.meter.usage, self.meter.turns = (past.usage, past.turns) if past else (Usage(), 0)
        self.requests = list(past.requests) if past else []
        self.seconds, self._first_entry = (past.seconds, past.first_entry) if past else (0, 0)
        self.gate.held_up = past.end.waited_seconds if past and past.end else 0
        self._turns_ended, self.calls.answered = self.meter.turns, False
        if past and past.answer:
            call = frames.Tool("", FINAL_ANSWER, **past.answer.value, question=0)
            result = await self.calls.perform(call)
            if result["is_error"]:
                raise JournalError(f"The stored answer no longer fits `output`: {text_of(result)}")

    def repair(self, conversation: Conversation, *, processes_ended: bool) -> None:
        """After a crash, end the turn whose tools were running, in the conversation and in the events."""
        known = len(conversation.entries)
        conversation.answer_open_calls(self.calls.finished, processes_ended=processes_ended)
        for entry in conversation.entries[known:]:
            self.note_entry(entry)
        for result in conversation.since(known):
            call, name = result["toolCallId"], result["toolName"]
            if call not in self.calls.finished:
                self.emit(ToolResultEvent(call, name, text_of(result), is_error=True))
        said = conversation.since(self._first_entry) if self._began else []
        if self._turns_ended < sum(each["role"] == "assistant" and is_whole(each) for each in said):
            self._end_turn()

    def stop(self, reason: StopReason = "aborted", error: str | None = None) -> None:
        if self.reason:
            return
        self.reason, self.error = reason, error
        if self._exchange:
            self._exchange.abort()
        else:
            self.meter.clock.scope.cancel()  # `on_stop` may be running in it

    def overrule(self, reason: StopReason, error: str) -> None:
        """Replace the run's reason, because the work around it has failed."""
        self.reason, self.error = reason, error

    def announce_end(self) -> None:
        assert self.reason
        if self.error:
            self.emit(ErrorEvent(self.error))
        self.emit(AgentEndEvent(self.reason, self.meter.usage))

    def emit(self, event: Event) -> None:
        self.records.put(event)

    def set_step(self, step: str, since: float | None = None) -> None:
        if step != self.step:
            self.step, self.step_since = step, since or time.monotonic()
            self.emit(StepChanged(step))

    def _show_oldest_call(self) -> None:
        """Make the oldest running tool call the step, as the turn is most likely to wait for that one."""
        if self._running_calls:
            self.set_step(*next(iter(self._running_calls.values())))

    def note_entry(self, entry: Entry) -> None:
        """Record an entry that the conversation has gained."""
        self.emit(EntryAdded(entry))
        if entry.get("message", {}).get("role") == "user":
            self._sent_back = None
        if entry["type"] == "compaction":
            self.emit(CompactionEvent(entry["summary"], entry.get("tokensBefore", 0)))

    def receive(self, frame: frames.RunFrame) -> None:
        assert self._exchange and self.endpoint
        match frame:
            case frames.TextDelta():
                self.emit(Deltas(TextDeltaEvent, frame.deltas))
            case frames.ThinkingDelta():
                self.emit(Deltas(ThinkingDeltaEvent, frame.deltas))
            case frames.Gate():
                self._exchange.ask(frame.question, partial(self._admit, frame))
            case frames.BeforeTool() | frames.Approve() | frames.AfterTool() | frames.Dialog():
                self._exchange.ask(frame.question, partial(self.hooks.answer, frame))
            case frames.CatchUp():
                self._exchange.ask(frame.question, self._catch_up)
            case frames.ToolCallDelta() | frames.ToolOutput() | frames.Edit() | frames.Notice():
                self.emit(event_of(frame))
            case frames.Tool():
                self._exchange.ask(frame.question, partial(self._perform, frame))
            case frames.Response():
                self._end_request(frame)
            case frames.ToolCall():
                call = self.calls.event(frame)
                self.emit(call)
                self._running_calls[frame.id] = step_of(call), time.monotonic()
                self._show_oldest_call()
            case frames.ToolResult():
                self._running_calls.pop(frame.id, None)
                self._show_oldest_call()
                result = self.calls.end(frame)
                self.emit(result)
                if result.is_error and self.calls.is_final_answer(result.tool_name):
                    self._output_tries += 1
                    self._output_problem = result.content
            case frames.TurnEnd():
                self._end_turn()
            case frames.End():
                self._exchange.end(frame)

    def disconnect(self) -> None:
        assert self._exchange
        self._exchange.end(None)

    def _end_request(self, frame: frames.Response) -> None:
        assert self.endpoint
        usage = self.meter.charge(frame.usage, priced=self.endpoint.priced, answered=frame.answered)
        if frame.answered and not frame.summary:
            self.meter.turns += 1
        self.gate.leave(frame)
        tokens = None
        if frame.tokens:
            earlier = latest_tokens(self.requests)
            tokens = earlier.followed_by(earlier.shorten(frame.tokens))
        request = RequestEvent(
            model=self.endpoint.address[1],
            usage=usage,
            started_at=time.time() - frame.seconds,
            seconds=frame.seconds,
            stop_reason=frame.stop.replace("toolUse", "tool_use"),
            error=str(self.gate.failure) if self.gate.failure else None,
            compaction=frame.summary,
            metered=frame.metered,
            response_id=frame.response_id,
            served_model=frame.served_model,
            tokens=tokens,
        )
        self.requests.append(request)
        self.emit(request)

    async def _perform(self, frame: frames.Tool) -> frames.Json:
        if self._spans:
            self._spans.enter_call(frame.id)
        result = await self.calls.perform(frame)
        if result["final"]:
            self.emit(Answered({"arguments": frame.arguments, "raw": frame.raw}))
        return result

    async def _recall_answer(self, conversation: Conversation) -> None:
        """Take the typed answer from the conversation, if there is no new prompt and it fits `output`."""
        if not isinstance(self.request, Prompt) or self.request.text is not None or not self.request.output:
            return
        raw = None if self.calls.answered else conversation.typed_answer()
        if raw:
            await self.calls.perform(frames.ToolCall("", FINAL_ANSWER, raw=raw))
            if self.calls.answered:
                self.emit(Answered({"arguments": None, "raw": raw}))

    async def _catch_up(self) -> None:
        if self.events:
            await self.events.caught_up()

    def _end_turn(self) -> None:
        self._turns_ended += 1
        self.meter.count_repeats(self.calls.end_turn())
        self.emit(TurnEndEvent())

    def _next_command(self, conversation: Conversation) -> frames.Send | frames.Compact | None:
        """What the worker has to do next; or None, with `reason` set."""
        if self.hooks.stop:
            self.stop("stopped", self.hooks.stop.reason or None)
        elif self._ending and self._ending.stop == "deferred":
            self.stop("deferred")
        elif self.calls.answered and not pending_calls(conversation.entries):
            self.stop("stop")
        if self.reason:
            return None
        if isinstance(self.request, Compaction):
            if not self._ending:
                return frames.Compact(self.request.instructions)
            self._settle(self._ending)
            return None
        schema = self.request.output.schema if self.request.output else None
        ending = self._ending
        if not ending:
            if self._sent_back:
                return frames.Send(self._sent_back, output=schema)
            if self.calls.answered:
                return frames.Send(output=schema, answered=True)
            # With no new prompt, an answer that ends the conversation is this run's answer.
            if self.request.text is None and not conversation.since(self._first_entry):
                self._first_entry = conversation.final_answer_at() or self._first_entry
            said = conversation.since(self._first_entry)
            if not said:
                return frames.Send(self.request.text, self.request.images, schema, self.request.is_command)
            # The run has begun before: on a worker that crashed, in an earlier process, or on another model.
            last = said[-1]
            if last["role"] != "assistant" or last["stopReason"] == "toolUse" or not is_whole(last):
                return frames.Send(output=schema)
            ending = frames.End(last["stopReason"])  # the crash came after the answer
        if schema is None or ending.stop != "stop":
            self._settle(ending)
            return None
        replies = [each for each in conversation.since(self._first_entry) if each["role"] == "assistant"]
        # Some models write the answer as text in place of calling the tool.
        raw = self.calls.accept_text(text_of(replies[-1])) if replies else None
        if raw:
            self.emit(Answered({"arguments": None, "raw": raw}))
            self.stop("stop")
            return None
        self._output_tries += 1
        return None if self._out_of_output_tries() else frames.Send(_NUDGE, output=schema)

    def _settle(self, ending: frames.End) -> None:
        """Stop the run for the reason that the worker's end frame gives."""
        if ending.stop == "invalid":
            raise ValueError(ending.error)
        if ending.stop == "error":
            failure = self.gate.failure
            self.stop("error", str(failure or ending.error or "The run failed."))
        else:
            self.stop(_CUT_SHORT.get(ending.stop, "stop"))

    def _out_of_output_tries(self) -> bool:
        """Stop the run if the agent has too often failed to answer, and return whether it is stopped."""
        if self._output_tries >= MAX_OUTPUT_TRIES:
            self.stop(
                "invalid_output", f"No valid answer in {MAX_OUTPUT_TRIES} tries: {self._output_problem}"
            )
        return self.reason is not None

    def _subagent_scope(self, channel: SessionChannel) -> SubagentScope:
        return SubagentScope(
            self._supervisor, channel.worker, self.meter, self.records, self._parent, extended=self._extended
        )

    async def _exchange_with(self, channel: SessionChannel, command: frames.Frame) -> None:
        command.run = self.id
        channel.send(command)
        subagents = self._subagent_scope(channel)
        exchange = self._exchange = Exchange(channel, subagents, self.meter.clock.watch(), self.stop)
        channel.listener = self
        try:
            await exchange.wait()
        finally:
            self._ending, self._exchange, channel.listener = exchange.ending, None, None
            self.gate.clear()

    async def _admit(self, frame: frames.Gate) -> bool | frames.Json:
        """Wait until a model request may start. Return False, or else True or the credentials to use."""
        assert self.endpoint and self._exchange
        endpoint, gate, secrets = self.endpoint, self.gate, self._exchange.channel.secrets
        throttle = self._supervisor.throttles[endpoint.address]
        if not frame.again:
            gate.begin(throttle)
        elif not await gate.back_off(endpoint, throttle):
            return False
        await self._catch_up()
        if not self._may_request(frame) or not await gate.enter(throttle):
            return False
        # Others have been spending while this one waited, and its key may have expired.
        if not self._may_request(frame) or not await gate.has_credentials(endpoint):
            gate.leave()
            return False
        self._running_calls.clear()  # a crash leaves some without a result
        if not gate.probing:
            self.set_step("model")
        if not endpoint.renewable:
            return True
        secrets |= endpoint.credentials.secrets
        return endpoint.secrets_spec(secrets, self._exchange.channel.masks)

    def _may_request(self, frame: frames.Gate) -> bool:
        """Whether the limits allow another model request. If not, the run is stopped."""
        unenforceable = self.meter.unenforceable
        if unenforceable:
            if not frame.summary:
                self.stop("error", unenforceable)
            return False
        reason = self.meter.reached()
        # Refusing a summary that follows the final answer must not turn that answer into a failure.
        if reason and (not frame.summary or isinstance(self.request, Compaction)):
            self.stop(reason)
        return not reason and not self._out_of_output_tries()
