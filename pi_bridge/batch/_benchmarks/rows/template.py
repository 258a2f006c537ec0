"""Templates: TOML files that map a data set's rows to task fields, with Jinja expressions."""

import json
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
import jinja2.sandbox

from pi_bridge.batch._benchmarks.fields import COMMAND_FIELDS, FIELDS, REFERENCE_FIELDS, FieldError, is_null
from pi_bridge.batch._benchmarks.rows.shell import bind_values, placeholder
from pi_bridge.batch._errors import InputError

SHIPPED = {
    name: Path(__file__).with_name("templates") / f"{name}.toml"
    for name in ("humaneval", "mbpp", "swebench", "gsm8k", "humaneval-plus", "mbpp-paper", "swebench-graded")
}

_DIRECTIVES = ("extends", "grader", "omit", "skip", "refuse")

_Render = Callable[[Mapping[str, Any]], Any]


class RowTemplate:
    """A shipped template by its name, or a TOML file by its path."""

    def __init__(self, name_or_path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name_or_path)
        self.path = SHIPPED.get(self.name.lower(), Path(self.name))
        self.columns: list[str] = []
        """The row fields that the template reads."""
        entries = _read_entries(self.path)
        self.is_public = self.path in SHIPPED.values() or "extends" in _read_toml(self.path)
        """Whether it is for one of the shipped benchmarks, whose answers anyone can download."""
        self.grader = entries.pop("grader", None)
        """The benchmark whose own package grades the tasks."""
        if self.grader not in (None, "swebench"):
            raise InputError(f"Template {self.name}, field grader: the only one is swebench.")
        omitted = entries.pop("omit", [])
        if not isinstance(omitted, list):
            raise InputError(f"Template {self.name}, field omit: expected a list of row fields.")
        unknown = [name for name in entries if name not in (*FIELDS, *_DIRECTIVES)]
        if unknown:
            raise InputError(
                f"Template {self.name}, field {unknown[0]}: unknown. "
                f"The fields are {', '.join([*FIELDS, *_DIRECTIVES])}."
            )
        if "prompt" not in entries:
            raise InputError(f"Template {self.name}, field prompt: missing.")
        late = [name for name in ("refuse", "skip", *REFERENCE_FIELDS) if name in entries]
        self._renders = {name: self._compile(name, entries[name]) for name in entries if name not in late}
        # A column that only the reference reads stays metadata, so that adding one changes no task.
        self._not_metadata = {*self.columns, *map(str, omitted)}
        self._renders |= {name: self._compile(name, entries[name]) for name in late}

    def apply(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The task fields that a row maps to, and the rest of the row; ``None`` if the row is skipped."""
        present = {name: value for name, value in row.items() if not is_null(value)}
        context = {"row": present, **present}

        def render(name: str) -> Any:
            try:
                return self._renders[name](context) if name in self._renders else ""
            except jinja2.UndefinedError as error:
                if name in REFERENCE_FIELDS:  # data sets are often handed out without their solutions
                    return None
                has = ", ".join(each if each in present else f"{each} (null)" for each in row)
                raise FieldError(name, f"in template {self.name}, {error}; the row has {has}") from None
            except Exception as error:  # an expression can fail in any way that Python can
                raise FieldError(name, f"in template {self.name}, {error}") from None

        refusal = str(render("refuse")).strip()
        if refusal:
            raise InputError(f"Template {self.name} cannot use these rows. {refusal}")
        if str(render("skip")).strip() not in ("", "False"):
            return None
        fields = {name: render(name) for name in self._renders if name in FIELDS}
        if any(fields.get(name, "") is None for name in REFERENCE_FIELDS):
            fields = {name: value for name, value in fields.items() if name not in REFERENCE_FIELDS}
        return fields, {name: value for name, value in row.items() if name not in self._not_metadata}

    def _compile(self, field: str, source: object) -> _Render:
        if isinstance(source, dict):
            entries = [(self._compile(field, key), self._compile(field, source[key])) for key in source]
            return lambda row: {path(row): content(row) for path, content in entries}
        if not isinstance(source, str):
            return lambda _: source
        environment = _COMMANDS if field in COMMAND_FIELDS else _TEXT
        try:
            names = jinja2.meta.find_undeclared_variables(environment.parse(source))
            render = environment.from_string(source).render
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"Template {self.name}, field {field}: {error.message}") from None
        self.columns += sorted(names - {"row", *self.columns})
        return (lambda row: bind_values(render(row))) if field in COMMAND_FIELDS else render


def _read_entries(path: Path) -> dict[str, Any]:
    """The entries of a template, on top of those of the shipped one that it extends."""
    entries = _read_toml(path)
    base = entries.pop("extends", None)
    if base is None:
        return entries
    if str(base) not in SHIPPED:
        raise InputError(f"Template {path}, field extends: expected one of {', '.join(SHIPPED)}.")
    merged = _read_entries(SHIPPED[base])
    if "check" in entries:  # it replaces the shipped check, in whichever field that stands
        merged.pop("check_python", None)
    for name, entry in entries.items():
        both_tables = isinstance(entry, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | entry if both_tables else entry
    return merged


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read template {path}: {error.strerror}. Give a TOML file or one of {', '.join(SHIPPED)}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"Template {path} is not valid TOML in UTF-8: {error}.") from None


def _as_text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _as_list(value: object) -> list[Any]:
    """A list, or the JSON for one, which is how a table's cell holds it."""
    try:
        items = value if isinstance(value, list) else json.loads(str(value))
    except ValueError:
        items = None
    if not isinstance(items, list):
        raise ValueError(f"expected a list, or a JSON array as text, not {str(value)[:40]!r}")
    return items


class _Arguments(tuple[str, ...]):
    """Values that a command gets as one argument each."""


def _as_arguments(value: object) -> _Arguments:
    items = value if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else _as_list(value)
    return _Arguments(map(_as_text, items))


def _as_placeholders(value: object) -> str:
    if isinstance(value, _Arguments):
        return " ".join(map(placeholder, value))
    return placeholder(_as_text(value))


def _environment(finalize: Callable[[object], str]) -> jinja2.Environment:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
        keep_trailing_newline=True,
        # Jinja's own {# would swallow the shell's ${#name}.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.globals.clear()  # so that a missing row field named `range` or `namespace` is an error
    environment.filters["as_list"] = _as_list
    return environment


_TEXT = _environment(_as_text)
_COMMANDS = _environment(_as_placeholders)
_COMMANDS.filters["as_arguments"] = _as_arguments
