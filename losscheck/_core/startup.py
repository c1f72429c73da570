"""Cheaper forms of `re.compile` and `dataclass` for module level, where the two took half of start-up."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, AnyStr, TypeVar, cast, dataclass_transform

T = TypeVar("T")


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Compiled on first use, as one log needs few of them. The functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Regex(pattern, flags))


class _Regex:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(re.compile(self.pattern, self._flags), name))
        return found


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(*, eq: bool = True) -> Callable[[type[T]], type[T]]:
    """A dataclass that mypy holds frozen. Python compiles six methods for a frozen one, and here one."""

    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` writes one, slowly
        dataclass(cls, eq=False, repr=False).__repr__ = _repr
        if eq:
            compared = attrgetter("__class__", *(one.name for one in fields(cls) if one.compare))
            hashed = attrgetter(
                "__class__", *(f.name for f in fields(cls) if f.compare and f.hash is not False)
            )
            cls.__eq__ = lambda self, other: type(other) is type(self) and compared(self) == compared(other)
            cls.__hash__ = lambda self: hash(hashed(self))
        return cls

    return decorate


def _repr(self: Any) -> str:
    shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
