"""A task's variables, whose values may ask for one of the host's: ``${NAME}`` or ``${NAME:-default}``."""

import re
from collections.abc import Iterable, Iterator, Mapping

from pi_bridge.batch._errors import SetupFailed

_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_WITHIN = re.compile(r"\$\{\w+(?::-[^}]*)?\}")


def required(variables: Mapping[str, str]) -> Iterator[str]:
    """The host's variables that these ask for, and have no default for."""
    references = map(_REFERENCE.fullmatch, variables.values())
    return (reference[1] for reference in references if reference and reference[2] is None)


def named_within(texts: Iterable[str]) -> dict[str, str]:
    """The references inside other text, as in a header, each as a variable of its own."""
    return {reference[0]: reference[0] for text in texts for reference in _WITHIN.finditer(text)}


def resolve_within(text: str, passed: Mapping[str, str]) -> str:
    values = resolve(named_within([text]), passed)
    return _WITHIN.sub(lambda reference: values[reference[0]], text)


def resolve(variables: Mapping[str, str], passed: Mapping[str, str]) -> dict[str, str]:
    """Fill in the references from what the user passed, never from the process's environment."""
    for name in required(variables):
        if name not in passed:
            raise SetupFailed(f"The task needs the variable {name}: add --pass-env {name}.")
    resolved = {}
    for name, value in variables.items():
        reference = _REFERENCE.fullmatch(value)
        resolved[name] = passed.get(reference[1], reference[2]) if reference else value
    return resolved
