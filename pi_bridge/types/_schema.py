"""Shapes of tool arguments and typed answers: a JSON Schema for the model, and a parser for what it sends."""

import functools
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import attrs
import msgspec

from . import _checks as check

_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def _with_items(schema: Any) -> Any:
    """Give every array a schema for its items, without which OpenAI and Gemini refuse the request."""
    if isinstance(schema, list):
        return [_with_items(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    schema = schema | {key: _with_items(schema[key]) for key in _SUBSCHEMAS if key in schema}
    for key in schema.keys() & _NAMED_SUBSCHEMAS:
        schema[key] = {name: _with_items(part) for name, part in schema[key].items()}
    kinds = schema.get("type", ())
    is_array = "array" in ([kinds] if isinstance(kinds, str) else kinds)
    lacks_items = isinstance(schema.get("items", True), bool)
    if is_array and lacks_items:
        if schema.get("items") is False:
            schema.setdefault("maxItems", len(schema.get("prefixItems", ())))
        schema["items"] = {}
    return schema


@attrs.frozen
class Shape:
    schema: dict[str, Any] = attrs.field(converter=_with_items)
    parse: Callable[[Any], Any]
    """From decoded JSON to the declared type. It raises, saying why, rather than coerce."""


def shape_of(name: str, declared: object) -> Shape:
    """The shape of a JSON Schema dict or of a type."""
    if isinstance(declared, Mapping):
        return _schema_shape(name, msgspec.json.encode(check.json_object(name, declared)))
    try:
        shape = _pydantic_shape(declared) if _is_pydantic(declared) else _class_shape(declared)
    except Exception as error:
        raise TypeError(f"{name} cannot become a JSON Schema: {error}") from error
    return shape if "properties" in shape.schema else _as_one_field(shape)


def _as_one_field(shape: Shape) -> Shape:
    """Wrap a list or a single value in the field "answer", since a tool's arguments are an object."""
    inner = dict(shape.schema)
    definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    schema = {"type": "object", "properties": {"answer": inner}, "required": ["answer"], **definitions}

    def parse(value: Any) -> Any:
        if not isinstance(value, dict):  # a reply that is the answer itself
            return shape.parse(value)
        if "answer" not in value:
            raise ValueError("Object missing required field `answer`")
        return shape.parse(value["answer"])

    return Shape(schema, parse)


@functools.lru_cache(maxsize=256)
def _schema_shape(name: str, encoded: bytes) -> Shape:
    import jsonschema  # slow to import, and most programs never need it
    import referencing.jsonschema

    schema = {"type": "object", "properties": {}} | msgspec.json.decode(encoded)
    if schema["type"] != "object":
        raise ValueError(f'{name} must be a JSON Schema of "type": "object", not {schema["type"]!r}')
    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(
            f"{name} must be a valid JSON Schema: at {error.json_path}, {error.message}"
        ) from None
    # An empty registry keeps a remote $ref from being fetched.
    registry: referencing.Registry[Any] = referencing.Registry()
    root = referencing.Resource.from_contents(schema, referencing.jsonschema.DRAFT202012)
    try:
        _follow_references(root, registry.resolver_with_root(root))
    except referencing.exceptions.Unresolvable as error:
        raise ValueError(f"{name} has a $ref to {error.ref!r}, which is not in the schema") from None
    validator = dialect(schema, registry=registry)

    def parse(value: Any) -> Any:
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        if error:
            raise ValueError(f"{error.message} - at `{error.json_path}`")
        return value

    return Shape(schema, parse)


def _follow_references(resource: Any, resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


def _is_pydantic(declared: object) -> bool:
    marks = ("__pydantic_validator__", "__get_pydantic_core_schema__")
    return isinstance(declared, type) and any(hasattr(declared, mark) for mark in marks)


@functools.lru_cache(maxsize=256)
def _adapter(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)


def _pydantic_shape(kind: Any) -> Shape:
    return Shape(_with_inline_root(_adapter(kind).json_schema()), functools.partial(_validated, kind))


def _validated(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_json(msgspec.json.encode(value))


def _class_shape(declared: Any) -> Shape:
    definitions: dict[str, Any] = {}

    def describe(kind: Any) -> dict[str, Any]:
        if _is_pydantic(kind):
            described: dict[str, Any] = _adapter(kind).json_schema()
            definitions.update(described.pop("$defs", {}))
            return described
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return {"type": "string"}
        raise TypeError(f"{kind!r} has no JSON form")

    def build(kind: Any, value: Any) -> Any:
        return _validated(kind, value) if _is_pydantic(kind) else kind(value)

    schema = msgspec.json.schema(declared, schema_hook=describe)
    schema["$defs"] = schema.get("$defs", {}) | definitions
    decoder = msgspec.json.Decoder(declared, dec_hook=build)
    return Shape(_with_inline_root(schema), lambda value: decoder.decode(msgspec.json.encode(value)))


def _with_inline_root(schema: dict[str, Any]) -> dict[str, Any]:
    """Put the schema's fields at its top, where providers want them, and not behind a $ref."""
    definitions = schema.pop("$defs", {})
    reference = schema.get("$ref")
    if reference:
        name = reference.rpartition("/")[2]
        recursive = msgspec.json.encode(reference) in msgspec.json.encode(definitions)
        schema = definitions[name] if recursive else definitions.pop(name)
    return schema | {"$defs": definitions} if definitions else schema
