"""How an option is declared.

An option is one key of a `TypedDict`, which type checkers read for `**options`, annotated with an `Option`.
Its check, default, help, flag, key in a config file and record in `run.json` all derive from that entry.
To use it in a second group, give the annotation a name. A dict after it changes fields of the `Option`:

    inherit_env: Annotated[InheritEnv, {"default": False}]
"""

import difflib
import functools
import inspect
import textwrap
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar

import attrs

from pi_bridge._spelling import spelled

from . import _checks as check
from ._limits import Limits
from ._model import NUMERIC_SAMPLING, Model, Provider

Documented = TypeVar("Documented", bound=Callable[..., Any])


@attrs.frozen(eq=False, repr=False)
class Option:
    """All that is known of an option, beside its name.

    Attributes:
        help: What it does, for `help()` and `--help`.
        default: Its value unless it is given.
        check: `check(name, value)` returns the value to use, or raises. Without one, the type is checked.
        empty: What `None` stands for, if the type allows it. `check` is not asked about `None`.
        worker: Whether the Node worker gets it. A function makes the JSON for that.
        record: Whether it shapes a batch's results, and so is stored in `run.json`. A function turns the
            value into JSON without secrets; a dict of functions gives several entries.
        flag: Whether commands have a flag for it, or that flag's name.
        metavar: What `--help` calls the flag's value.
        kind: Its type, which `declared` fills in.
    """

    help: str
    default: Any = attrs.field(default=None, kw_only=True)
    check: Callable[[str, Any], Any] | None = attrs.field(default=None, kw_only=True)
    empty: Any = attrs.field(default=None, kw_only=True)
    worker: bool | Callable[[Any], object] = attrs.field(default=False, kw_only=True)
    record: bool | Callable[[Any], object] | Mapping[str, Callable[[Any], object]] = attrs.field(
        default=False, kw_only=True
    )
    flag: bool | str = attrs.field(default=True, kw_only=True)
    metavar: str | None = attrs.field(default=None, kw_only=True)
    kind: Any = attrs.field(default=Any, kw_only=True)

    @property
    def members(self) -> tuple[Any, ...]:
        """The alternatives of its type."""
        return members(self.kind)

    def checked(self, name: str, value: Any) -> Any:
        """Check a value, and return it in the form in which it is used."""
        if value is None and NoneType in self.members:
            return self.empty
        return (self.check or self._check_type)(spelled(name), value)

    def _check_type(self, name: str, value: object) -> object:
        kinds = [kind for kind in self.members if kind is not NoneType]
        if Any in kinds:
            return value
        if len(kinds) == 1 and typing.get_origin(kinds[0]) is Literal:
            return check.one_of(name, value, typing.get_args(kinds[0]))
        classes = tuple(typing.get_origin(kind) or kind for kind in kinds)
        if classes in _CHECKS_BY_TYPE:
            return _CHECKS_BY_TYPE[classes](name, value)
        return check.instance(name, value, *classes)


_CHECKS_BY_TYPE: dict[tuple[object, ...], check.Check] = {
    (str,): check.text,
    (int,): functools.partial(check.count, least=0),
    (float,): check.amount,
    (Callable,): check.function,
}


def members(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if typing.get_origin(kind) in (UnionType, typing.Union) else (kind,)


@functools.cache
def declared(*groups: type) -> dict[str, Option]:
    """Return the options of these groups by name, in the order of their declaration."""
    options = {}
    for group in groups:
        for name, hint in typing.get_type_hints(group, include_extras=True).items():
            option, *amendments = hint.__metadata__
            for changes in (*amendments, {"kind": hint.__origin__}):
                option = attrs.evolve(option, **changes)
            options[name] = option
    return options


def checked(group: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options that were given, and return them in the form in which they are used."""
    options = declared(group)
    refuse_unknown(given, options)
    return {name: options[name].checked(name, value) for name, value in given.items()}


def completed(group: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options that were given, and fill in the others."""
    return checked(group, {name: option.default for name, option in declared(group).items()} | dict(given))


def split(group: type, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options of a group, checked and filled in, and the others as they are."""
    others = {name: value for name, value in given.items() if name not in declared(group)}
    return completed(group, {name: given[name] for name in given.keys() - others.keys()}), others


def refuse_unknown(given: Iterable[str], accepted: Collection[str]) -> None:
    for name in given:
        if name not in accepted:
            raise TypeError(f"unknown option {name!r}; {_advice(name, accepted)}")


def _advice(name: str, accepted: Collection[str]) -> str:
    """Where a keyword belongs that is not accepted."""
    limit = {"timeout": "seconds", "max_total_tokens": "tokens"}.get(name, name.removeprefix("max_"))
    if "limits" in accepted:  # and so there is a model, too
        if name in attrs.fields_dict(Model):
            return f"it is an argument of the model: Model(..., {name}=...)"
        if name in attrs.fields_dict(Provider):
            return f"it is an argument of the provider: Provider(..., {name}=...)"
        if name in NUMERIC_SAMPLING:
            return f"it goes with the model: Model(..., sampling={{{name!r}: ...}})"
        if limit in attrs.fields_dict(Limits):
            return f"for that, give limits=Limits({limit}=...)"
    near = difflib.get_close_matches(name, accepted, cutoff=0.7)
    if near:
        return f"did you mean {' or '.join(near)}?"
    return f"the options are {', '.join(accepted)}"


def with_options(*groups: type, defaults: bool = True) -> Callable[[Documented], Documented]:
    """Show these groups in place of `**options`, in the signature and `Args:` of a function or class.

    Without `defaults`, an option that is left out keeps the value that it has elsewhere, as in the pool.
    The signature shows that as `...`.
    """
    options = declared(*groups)

    def document(target: Documented) -> Documented:
        function: Any = vars(target)["__init__"] if isinstance(target, type) else target
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=option.default if defaults else ...,
                annotation=option.kind,
            )
            for name, option in options.items()
            if name not in own
        ]
        function.__signature__ = signature.replace(parameters=[*own.values(), *keywords])
        docstring = inspect.getdoc(target)
        if docstring:  # there is none under -OO
            before, title, after = docstring.partition("\nArgs:\n")
            listed, gap, sections = after.partition("\n\n")
            entries = [_entry(name, option.help) for name, option in options.items()]
            target.__doc__ = before + title + "\n".join([listed, *entries]) + gap + sections
        return target

    return document


@functools.cache
def _entry(name: str, help: str) -> str:
    return textwrap.fill(f"{name}: {help}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
