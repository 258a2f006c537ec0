"""Asks the user's hooks, on the worker's behalf. A hook that fails never lets anything through."""

import json
from functools import partial
from typing import Any

from pi_bridge._core.runs.callbacks import Caller, log_failure
from pi_bridge._core.runs.calls import Calls, failed
from pi_bridge._core.runs.content import as_json, blocks_of, clean, describe, message_of
from pi_bridge._core.workers import frames
from pi_bridge.types import Defer, Question, RunResult, Stop, ToolResultEvent
from pi_bridge.types import _checks as check
from pi_bridge.types._settings import Settings


class Hooks:
    def __init__(self, settings: Settings, calls: Calls, caller: Caller) -> None:
        self.stop: Stop | None = None
        """What `after_tool` has ended the run with."""
        self._settings, self._calls, self._caller = settings, calls, caller

    async def answer(self, frame: frames.HookQuestion) -> Any:
        match frame:
            case frames.BeforeTool():
                return await self._rewrite(frame)
            case frames.Approve():
                return await self._approve(frame)
            case frames.AfterTool():
                return await self._filter(frame)
            case frames.Dialog():
                return await self._ask_user(frame)

    async def _rewrite(self, frame: frames.BeforeTool) -> frames.Json:
        """Return the new arguments as JSON text, if there are any; or the error that replaces the call."""
        raw = None
        for hook in self._settings.before_tool:
            try:
                changed = await self._caller(partial(hook, self._calls.event(frame)))
            except Exception as error:
                log_failure("before_tool", error)
                return failed(f"The call was not run: the before_tool hook failed with {describe(error)}")
            if changed is None:
                continue
            try:
                raw = frame.raw = as_json(check.mapping("its result", changed))
                frame.arguments = json.loads(raw)
                self._calls.shape(frame.name, frame.parameters).parse(frame.arguments)
            except Exception as error:
                log_failure("before_tool", error)
                return failed(
                    f"The call was not run: before_tool gave invalid arguments: {message_of(error)}"
                )
        return {"raw": raw}

    async def _approve(self, frame: frames.Approve) -> frames.Json:
        """Ask every `approve` hook, and return the verdict, or the error that replaces the call.

        A denial outweighs a deferral: nobody should be asked about a call that may not run anyway.
        """
        deferred = False
        for hook in self._settings.approve:
            try:
                verdict = await self._caller(partial(hook, self._calls.event(frame)))
            except Exception as error:
                log_failure("approve", error)
                return failed(f"The call was denied: the approval hook failed with {describe(error)}")
            if isinstance(verdict, Defer):
                deferred = True
            elif verdict is not True:
                return failed(verdict if isinstance(verdict, str) and verdict else "The call was denied.")
        return {"verdict": "defer" if deferred else "allow"}

    async def _filter(self, frame: frames.AfterTool) -> frames.Json:
        """Return the result's new content, or None if it stays as it is."""
        text, content = frame.content, None
        for hook in self._settings.after_tool:
            result = ToolResultEvent(frame.id, frame.name, text, frame.is_error)
            try:
                value = await self._caller(partial(hook, self._calls.event(frame), result))
                if isinstance(value, Stop):
                    self.stop = self.stop or value
                elif isinstance(value, bool):
                    raise TypeError("after_tool must return new content, None or Stop(reason), not a bool")
                # A redactor that finds nothing to remove must not cost the result its images.
                elif value is not None and not (isinstance(value, str) and value == text):
                    content = blocks_of(value)
                    text = "\n".join(block["text"] for block in content if "text" in block)
            except Exception as error:
                log_failure("after_tool", error)
                # The exception's message may quote what the hook was there to remove.
                cause = f"the after_tool hook failed with {type(error).__name__}"
                return failed(f"The tool ran, but its result was withheld: {cause}.") | self._stopping()
        return {"content": content, "is_error": frame.is_error} | self._stopping()

    async def judge(self, result: RunResult[Any]) -> str | None:
        """Return the text with which `on_stop` sends the agent back to work, or None."""
        text = await self._caller(partial(self._settings.on_stop, result))
        return None if text is None else check.words("its answer, if not None,", text)

    def _stopping(self) -> frames.Json:
        return {"stop": self.stop is not None}

    async def _ask_user(self, frame: frames.Dialog) -> str | bool | None:
        """Return the answer; None declines."""
        assert self._settings.on_question
        question = Question(frame.kind, frame.title, frame.message, tuple(frame.options))
        try:
            answer = await self._caller(partial(self._settings.on_question, question))
            if answer is None:
                return None
            if question.kind == "confirm":
                return check.flag("the answer", answer)
            if question.kind == "select":
                check.one_of("the answer", answer, question.options)
            return clean(check.instance("the answer", answer, str))
        except Exception as error:
            log_failure("on_question", error)
            return None
