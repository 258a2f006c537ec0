"""A script that is a recorded conversation, and that holds a new run to it."""

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import attrs

from pi_bridge.testing._formats import completion
from pi_bridge.testing._playlist import PlaylistError
from pi_bridge.testing._request import Json, Request
from pi_bridge.testing._steps import Call, Reply
from pi_bridge.types._chat import as_answer, as_chat, branch, is_answer, sees_images, uncompacted
from pi_bridge.types._snapshot import Entry, from_snapshot

_FOLDER = re.compile(r"<cwd>\n(.+)\n</cwd>")
_FULL_OUTPUT = re.compile(r"(?<=Full output: )/[^\]\n]*pi-bash-\w+\.log")
"""Where `bash` has kept a long output. The name is random."""
_SHOWN_LINES, _SHOWN_CHARACTERS = 30, 300
_WHOLE_ANSWER = 16_384
"""Pi takes an answer that is cut off before the model's cap for an overflow of the context."""


class Recording:
    """One conversation, with no compaction: the scripted model's context never fills."""

    def __init__(self, path: Sequence[Entry]) -> None:
        self.images = sees_images(path)
        self.answers: dict[int, Json] = {}
        """Pi's messages, by how many of `messages` came before each."""
        chat: list[Json] = []
        for answered, group in itertools.groupby(uncompacted(path), is_answer):
            for part in ([message] for message in group) if answered else [list(group)]:
                if answered:
                    self.answers[len(chat)] = part[0]
                chat += as_chat(part, images=self.images)
        self.messages = completion.read({"messages": chat}).messages
        self.folders = folders_of(path)


def folders_of(path: Sequence[Entry]) -> set[str]:
    """The working folders that a conversation has had."""
    sections = (entry.get("message", {}).get("sections") or {} for entry in path)
    return {folder for each in sections for folder in _FOLDER.findall(each.get("cwd") or "")}


class Paths:
    """Turns the paths of a recorded run into those of the new one."""

    def __init__(self, folders: Iterable[str], results: Iterable[str], request: Request) -> None:
        folder = unquote(request.headers.get("x-working-folder", ""))
        self._new = {old: folder for old in folders if folder and old != "/"}
        for old, new in zip(results, _results_in(request.messages), strict=False):
            self._new.update(zip(_FULL_OUTPUT.findall(old), _FULL_OUTPUT.findall(new), strict=False))
        anyone = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
        # Neither /usr/src/app nor /apple is in /app.
        self._pattern = re.compile(rf"(?:(?<![\w.~}})-])|(?<=\s-[A-Za-z]))(?:{anyone})(?![\w-]|\.\w)")

    def moved(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(lambda found: self._new[found[0]], value) if self._new else value
        if isinstance(value, list):
            return [self.moved(item) for item in value]
        return {key: self.moved(item) for key, item in value.items()} if isinstance(value, dict) else value


@attrs.frozen(order=True)
class _Departure:
    at: int
    words: str


class Replay:
    def __init__(self, source: object, ignore: str | re.Pattern[str] | None) -> None:
        self.recordings = [each for each in map(Recording, _conversations_of(source)) if each.answers]
        if not self.recordings:
            raise ValueError("There is nothing to replay: the model never answered in this conversation.")
        self._ignored = re.compile(ignore) if ignore else None
        self._reached = dict.fromkeys(self.recordings, -1)

    def __call__(self, request: Request) -> Reply:
        departures = []
        # Two steps of a task may begin alike.
        for recording in sorted(self.recordings, key=self._is_played):
            paths = Paths(recording.folders, _results_in(recording.messages), request)
            departure = self._departure(recording, request, paths)
            if departure:
                departures.append(departure)
                continue
            at = len(request.messages)
            self._reached[recording] = max(self._reached[recording], at)
            return _reply_of(paths.moved(recording.answers[at]))
        furthest = max(departures)
        raise PlaylistError(
            f"the conversation departs from the record at message {furthest.at}: {furthest.words}"
        )

    def unplayed(self) -> PlaylistError | None:
        for recording in itertools.filterfalse(self._is_played, self.recordings):
            left = sum(at > self._reached[recording] for at in recording.answers)
            return PlaylistError(
                f"the run ended with {left} of the record's {len(recording.answers)} answer(s) left"
            )
        return None

    def _is_played(self, recording: Recording) -> bool:
        return self._reached[recording] == max(recording.answers)

    def _departure(self, recording: Recording, request: Request, paths: Paths) -> _Departure | None:
        for at, (old, new) in enumerate(zip(recording.messages, request.messages, strict=False)):
            if old["role"] != new["role"]:
                return _Departure(at, f"its role is {new['role']!r}, and was {old['role']!r}")
            if old["role"] == "assistant":
                continue
            was, now = paths.moved(old["content"]), new["content"]
            if self._ignored:
                was, now = self._ignored.sub("", was), self._ignored.sub("", now)
            if was != now:
                what = f"the result of {new['tool_name']}" if new["role"] == "tool_result" else "the prompt"
                return _Departure(at, f"{what} differs\n{_difference(was, now)}")
        if len(request.messages) not in recording.answers:
            at = min(len(request.messages), len(recording.messages))
            return _Departure(at, f"it has no answer to {request.messages[-1]!r:.{_SHOWN_CHARACTERS}}")
        return None


def _reply_of(message: Json) -> Reply:
    """The step that gives one of Pi's answers again."""
    answer = as_answer(message)
    calls = [Call(**call["function"]) for call in answer.get("tool_calls", ())]
    reply = Reply(answer["content"], calls=calls, thinking=answer.get("reasoning_content", ""))
    if message.get("stopReason") == "length":
        return attrs.evolve(reply, stop_reason="length", output_tokens=_WHOLE_ANSWER)
    return reply


def _results_in(messages: list[Json]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "tool_result"]


def _conversations_of(source: Any) -> list[list[Entry]]:
    source = getattr(source, "artefacts", source)
    if hasattr(source, "_conversations"):  # a batch's sample, which has one for each step of its task
        return list(source._conversations)
    snapshot = getattr(source, "snapshot", source)
    if not isinstance(snapshot, Mapping):
        raise TypeError(f"replay takes a result, a snapshot or a batch's record, not {type(source).__name__}")
    return [branch(from_snapshot(snapshot))]


def _difference(was: str, now: str) -> str:
    lines = difflib.unified_diff(was.split("\n"), now.split("\n"), "recorded", "now", n=1, lineterm="")
    return "\n".join(line[:_SHOWN_CHARACTERS] for line in itertools.islice(lines, _SHOWN_LINES))
