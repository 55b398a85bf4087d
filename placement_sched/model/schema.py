"""How a value declares its fields. Its parsing, constructor and document form follow from that."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import Null, Parser
from placement_sched.support.wording import quoted, suggestion

Kept = TypeVar("Kept")
Given = TypeVar("Given")

REQUIRED: Any = dataclasses.MISSING


class Parsed(Generic[Kept, Given]):
    """Annotates a field that is given as one type and kept as another, for type checkers."""

    if TYPE_CHECKING:

        def __get__(self, value: object, kind: type) -> Kept: ...
        def __set__(self, value: object, given: Given) -> None: ...


def field(
    parse: Parser,
    *,
    default: Any = REQUIRED,
    kw_only: bool = True,
    init: bool = True,
    last: bool = False,
) -> Any:
    """Declare a field. With `last`, its argument comes after those that subclasses add."""
    metadata = {"parse": parse, "last": last}
    return dataclasses.field(default=default, kw_only=kw_only, init=init, metadata=metadata)


class Schema:
    """The fields of one class of value.

    Errors call a value by its `noun` and by the field that `key` names.
    """

    def __init__(self, kind: type, noun: str, key: str) -> None:
        declared = dataclasses.fields(kind)
        self.noun, self.key = noun, key
        self.parsers: Mapping[str, Parser] = {f.name: f.metadata["parse"] for f in declared}
        self.defaults = {f.name: f.default for f in declared}
        self.required = tuple(f.name for f in declared if f.default is REQUIRED)
        arguments = sorted(
            (f for f in declared if f.init), key=lambda f: (f.kw_only, f.metadata["last"])
        )
        self.positional = tuple(f.name for f in arguments if not f.kw_only)
        self.not_arguments = frozenset(f.name for f in declared if not f.init)
        this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.signature = inspect.Signature([this, *map(_parameter, arguments)])

    def constructor(self) -> Any:
        """The `__init__` of its class."""
        names, hidden, fill = self.positional, self.not_arguments, self.fill

        def __init__(value: Any, /, *positional: Any, **given: Any) -> None:
            data = {**dict(zip(names, positional)), **given}  # noqa: B905 - the lengths may differ
            try:
                if len(data) != len(positional) + len(given) or not hidden.isdisjoint(given):
                    self.signature.bind(value, *positional, **given)
                fill(value, data)
            except InvalidInput:
                # Binding is slow, so it waits until a wrong call has to be told from a bad value.
                self.signature.bind(value, *positional, **given)
                raise

        vars(__init__)["__signature__"] = self.signature
        return __init__

    def fill(self, value: Any, data: Mapping[str, Any]) -> None:
        """Parse fields into a value that is still being made, and check it."""
        own, parsers, defaults = value.__dict__, self.parsers, self.defaults
        key: object = None
        try:
            for key, given in data.items():
                parse = parsers.get(key)
                if parse is None:
                    raise InvalidInput(f"unknown key{suggestion(key, parsers)}")
                default = defaults[key]
                absent = given is None or (type(given) is Null and key != self.key)
                if absent or given is default or (parsed := parse(given)) == default:
                    own.pop(key, None)
                else:
                    own[key] = parsed
            key = None
            for required in self.required:
                if required not in own:
                    raise InvalidInput(f"{required!r} is missing")
            value.__post_init__()
        except InvalidInput as error:
            known = data.get(self.key, own.get(self.key))
            owner = f"{self.noun} {quoted(known)}" if isinstance(known, str | int) else self.noun
            steps = () if key is None else (str(key)[: fields.MAX_NAME],)
            raise fields.located(error, *steps, owner=owner) from None


def _parameter(declared: dataclasses.Field[Any]) -> inspect.Parameter:
    kinds = inspect.Parameter
    return inspect.Parameter(
        declared.name,
        kinds.KEYWORD_ONLY if declared.kw_only else kinds.POSITIONAL_OR_KEYWORD,
        default=kinds.empty if declared.default is REQUIRED else declared.default,
    )
