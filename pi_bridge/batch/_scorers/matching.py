"""Compares an agent's final answer with a task's ``expect``."""

import json
import re
import sys
import unicodedata

import trio

from pi_bridge.batch._scorers.numbers import NUMBER, final_number, only_number
from pi_bridge.batch._task.score import BrokenCheckError, Score

REGEX_SECONDS = 10

_THINKING = re.compile(r"<(/?)(?:think|thinking)>", re.I)
_UNSPACED_SCRIPTS = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
"""Their words have no spaces between them or, in Korean, between a word and its endings."""
_SEARCH = "import json, re, sys; print(bool(re.search(*json.load(sys.stdin))))"
_FAILURES = {
    "contains": "does not contain {!r}",
    "exact": "is not exactly {!r}",
    "number": "does not end with the number {}",
    "regex": "does not match {!r}",
}


def final_answer(text: str) -> str:
    """The text without the reasoning that some servers leave in it, between ``<think>`` tags."""
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THINKING.finditer(text):
        if tag[1] and not thinking:  # the chat template opened it, in the prompt
            kept.clear()
        elif not thinking:
            kept.append(text[start : tag.start()])
        start, thinking = tag.end(), not tag[1]
    return "".join([*kept, "" if thinking else text[start:]]).strip() if start else text


def check_expect(match: str, expect: str) -> None:
    """Raise ``ValueError`` if no answer could be compared with ``expect`` in this way."""
    if match == "number" and only_number(expect) is None:
        raise ValueError(f"{expect[:40]!r} is not a number, which match `number` needs")
    if match == "regex":
        try:
            re.compile(expect)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{expect[:40]!r} is not a regular expression: {error}") from None


async def match_answer(match: str, expect: str, text: str) -> Score:
    """Grade a final answer. The feedback for a second attempt does not name what was expected."""
    answer = text if _THINKING.search(expect) else final_answer(text)
    if await _matches(match, unicodedata.normalize("NFC", expect), unicodedata.normalize("NFC", answer)):
        return Score(passed=True)
    output = f"The final answer {_FAILURES[match].format(expect)}."
    return Score(passed=False, output=output, feedback="The final answer is not correct.")


async def _matches(match: str, expect: str, answer: str) -> bool:
    match match:
        case "exact":
            return expect.strip() == answer.strip()
        case "number":
            given, expected = final_number(answer), only_number(expect)
            return bool(given and expected and given.equals(expected))
        case "regex":
            return await _search(expect, answer)
    return _contains(answer, expect)


def _contains(answer: str, expect: str) -> bool:
    """Whether ``expect`` stands in the answer, and neither begins nor ends inside a number or a word."""
    in_number = bytearray(len(answer) + 1)
    for number in NUMBER.finditer(answer):
        in_number[number.start() + 1 : number.end()] = b"\1" * (len(number[0]) - 1)
    start = answer.find(expect)
    while start >= 0:
        if not any(in_number[edge] or _in_word(answer, edge) for edge in (start, start + len(expect))):
            return True
        start = answer.find(expect, start + 1)
    return False


def _in_word(text: str, position: int) -> bool:
    """Whether the characters on the two sides of a position belong to one word."""
    before, after = text[max(position - 8, 0) : position], text[position : position + 8]
    if before and after and unicodedata.category(after[0]).startswith("M"):  # an accent or a vowel sign
        return True
    if before.endswith("n") and after.startswith(("'t", "\u2019t")):
        return True
    # An underscore joins the parts of a name, and around a word it is emphasis.
    before, after = before.rstrip("_"), after.lstrip("_")
    if not (before and after):
        return False
    kind = _kind(before[-1])
    return kind is not None and kind == _kind(after[0])


def _kind(character: str) -> str | None:
    """Return a character's kind of script, or `None` if it is no part of a word.

    Neighbours of one kind are one word. A character of no kind may begin or end a word anywhere.
    """
    name = unicodedata.name(character, "")
    if unicodedata.category(character)[0] not in "LMN":
        return None
    if name.startswith(_UNSPACED_SCRIPTS):
        return "numeral" if character in "〇零一二三四五六七八九十百千万萬亿億" else None
    return "katakana" if "KATAKANA" in name else "letter"


async def _search(pattern: str, answer: str) -> bool:
    """Search in a process of its own, since ``re`` can backtrack for ever and cannot be interrupted."""
    with trio.move_on_after(REGEX_SECONDS):
        ran = await trio.run_process(
            [sys.executable, "-ISc", _SEARCH],
            stdin=json.dumps([pattern, answer]).encode(),
            capture_stdout=True,
            check=False,
            start_new_session=True,
        )
        if ran.returncode == 0:
            return ran.stdout.strip() == b"True"
    raise BrokenCheckError(f"The search for {pattern!r} did not end within {REGEX_SECONDS} seconds.")
