"""Puts row values into a shell command so that they stay text.

Quoting a value in place is safe only outside other quotes, and a template may well say ``"{{ name }}"``.
So each value is assigned to a shell variable ahead of the command, and the command refers to that.
A shell never runs what a variable holds, wherever the reference stands.
"""

import re
import shlex

_TOKENS = re.compile(r"\0[0-9a-f]*\0|\\[^\0]|\$\(|<<<?|(?<![^\s;])#|.", re.DOTALL)
_REFERENCES = {'"': "${%s}", "'": "'\"${%s}\"'"}


def placeholder(value: str) -> str:
    """Stands for ``value`` in a command until ``bind_values`` has seen the quotes around it."""
    if "\0" in value:
        raise ValueError("a value with a NUL character cannot go into a shell command")
    return f"\0{value.encode().hex()}\0"


def bind_values(command: str) -> str:
    """Replace each placeholder by a variable, referred to as suits the quotes around it."""
    assignments: list[str] = []
    parts: list[str] = []
    opened = [""]
    has_here_document = False
    for token in _TOKENS.findall(command):
        inside = opened[-1]
        if len(token) > 1 and token[0] == "\0":
            if has_here_document:
                raise ValueError("a row value cannot follow <<; put it in `files` or `check_files`")
            name = f"_row_value_{len(assignments) + 1}"
            assignments.append(f"{name}={shlex.quote(bytes.fromhex(token[1:-1]).decode())}\n")
            token = _REFERENCES.get(inside, '"${%s}"') % name
        elif _closes(token, inside):
            opened.pop()
        elif inside in ("", "(", "$("):
            if token == "<<":
                has_here_document = True
            elif token in ("'", '"', "(", "$(", "#"):
                opened.append(token)
        elif inside == '"' and token == "$(":
            opened.append(token)
        parts.append(token)
    return "".join(assignments + parts)


def _closes(token: str, inside: str) -> bool:
    if inside == "'":
        return token.endswith("'")  # a backslash escapes nothing here
    return token == {'"': '"', "(": ")", "$(": ")", "#": "\n"}.get(inside)
