"""Python functions that the agent can call."""

import functools
import inspect
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast, overload

import attrs
import msgspec

from . import _checks as check
from ._checks import validator
from ._schema import Shape, shape_of

P = ParamSpec("P")
R = TypeVar("R")

_META = ("description", "gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length")


def _tool_name(name: str, value: object) -> None:
    if not re.fullmatch(r"\w{1,64}", check.text(name, value), re.ASCII):
        raise ValueError(f"a tool's {name} must be 1 to 64 letters, digits and underscores, not {value!r}")


def _guidelines(name: str, value: object) -> None:
    for rule in check.items(name, value):
        check.text(f"each of {name}", rule)


@attrs.frozen
class CustomTool:
    """A Python function that the agent can call. `tool` makes one from a signature.

    Attributes:
        name: What the model calls it: 1 to 64 letters, digits and underscores.
        description: What the model is told of it.
        parameters: The JSON Schema of its arguments, which must be an object.
        fn: Called with the arguments as keywords. It returns text, an image (bytes or a path), a list of
            those, or data, which becomes JSON. An exception is logged, and becomes an error result.
        prompt_snippet: One line for the list of tools in Pi's own system prompt.
        prompt_guidelines: Rules for Pi's own system prompt, while the tool is offered.
    """

    name: str = attrs.field(validator=validator(_tool_name))
    description: str = attrs.field(validator=validator(check.text))
    parameters: Mapping[str, Any] = attrs.field(hash=False, validator=validator(check.mapping))
    fn: Callable[..., Any] = attrs.field(validator=validator(check.function))
    prompt_snippet: str | None = attrs.field(default=None, validator=validator(check.optional(check.text)))
    prompt_guidelines: Sequence[str] | None = attrs.field(
        default=None, hash=False, validator=validator(check.optional(_guidelines))
    )

    def __attrs_post_init__(self) -> None:
        self._shape()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def _shape(self) -> Shape:
        return shape_of(f"parameters of {self.name}", self.parameters)

    def _spec(self) -> dict[str, Any]:
        """What the worker is told of it."""
        return {
            "name": self.name,
            "description": self.description,
            "parameters": self._shape().schema,
            "promptSnippet": self.prompt_snippet,
            "promptGuidelines": list(self.prompt_guidelines or ()),
        }


@attrs.frozen(slots=False, repr=False)
class FunctionTool(CustomTool, Generic[P, R]):
    """What `tool` makes: a `CustomTool` that keeps its function's signature, name and docstring.

    Attributes:
        name, description, parameters, fn, prompt_snippet, prompt_guidelines: As for `CustomTool`.
    """

    _parse: Callable[[Any], Any] = attrs.field(repr=False, eq=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        source = _source(self.fn)
        vars(self).update(
            __wrapped__=self.fn, __name__=getattr(source, "__name__", self.name), __doc__=source.__doc__
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self.fn(*args, **kwargs))

    def _shape(self) -> Shape:
        return Shape(dict(self.parameters), self._parse)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its validator cannot be pickled, so it is made again."""
        return functools.partial(tool, name=self.name, description=self.description), (self.fn,)


@overload
def tool(
    fn: Callable[P, R], /, *, name: str | None = None, description: str | None = None
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    fn: Callable[P, R] | None = None, /, *, name: str | None = None, description: str | None = None
) -> FunctionTool[P, R] | Callable[[Callable[P, R]], FunctionTool[P, R]]:
    """Make a `CustomTool` from a function's signature, type hints and docstring. It works as a decorator.

    Args:
        fn: A function, bound method or `functools.partial`. Its arguments arrive as the declared types.
        name: The tool's name, in place of the function's.
        description: What the model is told, in place of the docstring.

    Returns:
        The tool, which can still be called like the function. Without `fn`, a decorator that makes one.

    Raises:
        TypeError: A parameter has no name that the model could give, or its type has no JSON Schema.
    """
    if fn is None:
        return lambda fn: tool(fn, name=name, description=description)
    import docstring_parser

    source = _source(check.function("fn", fn))
    name = name or getattr(source, "__name__", "")
    docs = docstring_parser.parse(inspect.getdoc(source) or "")
    fields = _fields(name, fn, {param.arg_name: param.description for param in docs.params})
    arguments = msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)
    shape = shape_of(f"the parameters of {name}", arguments)
    shape.schema.pop("title", None)
    returns = f"Returns: {docs.returns.description}" if docs.returns and docs.returns.description else None
    summary = "\n\n".join(filter(None, [docs.short_description, docs.long_description, returns]))

    def parse(value: Any) -> dict[str, Any]:
        # What the model left out stays out, so that the function's own defaults apply.
        parsed = shape.parse(value)
        return {key: getattr(parsed, key) for key in value}

    return FunctionTool(name, description or summary or name, shape.schema, fn, parse=parse)


def _source(fn: Callable[..., Any]) -> Callable[..., Any]:
    return fn.func if isinstance(fn, functools.partial) else fn


def _fields(name: str, fn: Callable[..., Any], notes: Mapping[str, str | None]) -> list[Any]:
    source = inspect.unwrap(_source(fn))
    plain = inspect.isroutine(source) or inspect.isclass(source)
    try:
        hints = typing.get_type_hints(source if plain else type(source).__call__, include_extras=True)
    except NameError as error:
        raise TypeError(f"the type hints of {name} cannot be resolved: {error}") from None
    fields: list[Any] = []
    for key, parameter in inspect.signature(fn).parameters.items():
        if isinstance(fn, functools.partial) and key in fn.keywords:
            continue  # the caller's to choose, not the model's
        if key == "self":
            raise TypeError(f"{name} is a method: make the tool from an instance, as tool(instance.{name})")
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{name} must take only named parameters, but has {parameter}")
        if hasattr(parameter.default, "is_required"):
            raise TypeError(f"{name} must give {key} its Field in the hint: Annotated[..., Field(...)]")
        hint = hints.get(key, Any)
        if any(hasattr(extra, "__get_pydantic_core_schema__") for extra in getattr(hint, "__metadata__", ())):
            raise TypeError(f"the Pydantic validator on {key} of {name} would not run: put it in a model")
        hint = _described(hint, notes.get(key))
        fields.append(
            (key, hint) if parameter.default is parameter.empty else (key, hint, _default(parameter))
        )
    return fields


def _described(hint: Any, note: str | None) -> Any:
    """msgspec reads only its own `Meta`, and would pass over plain text and Pydantic's `Field`."""
    found: dict[str, Any] = {"description": note} if note else {}
    for extra in getattr(hint, "__metadata__", ()):
        if isinstance(extra, str):
            found["description"] = extra
        elif not isinstance(extra, msgspec.Meta):
            for part in (extra, *getattr(extra, "metadata", ())):
                values = {key: getattr(part, key, None) for key in _META}
                found |= {key: value for key, value in values.items() if value is not None}
    note = found.pop("description", None)
    if found:
        bare, *_ = typing.get_args(hint)
        options = (
            typing.get_args(bare) if typing.get_origin(bare) in (typing.Union, types.UnionType) else [bare]
        )
        bounded = [
            kind if kind is types.NoneType else Annotated[kind, msgspec.Meta(**found)] for kind in options
        ]
        hint = functools.reduce(operator.or_, bounded)
    return Annotated[hint, msgspec.Meta(description=note)] if note else hint


def _default(parameter: inspect.Parameter) -> Any:
    """Show the model plain defaults. Others only make the parameter optional."""
    plain = isinstance(parameter.default, str | int | float | None)
    return parameter.default if plain else msgspec.field(default_factory=lambda: None)
