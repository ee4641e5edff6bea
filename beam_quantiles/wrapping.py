"""A public class shows users a few names. It wraps an internal object, whose ordinary names the package works with."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")
W = TypeVar("W", bound="Wrapper[Any]")


class Wrapper(Generic[T]):
    __slots__ = ()
    _inner: T


def inner(public: Wrapper[T]) -> T:
    return public._inner  # noqa: SLF001


def wrap(kind: type[W], internal: Any) -> W:
    public = object.__new__(kind)
    public._inner = internal
    return public


def forwarded(name: str) -> Any:
    """An attribute that is the internal object's."""
    return property(lambda self: getattr(inner(self), name), lambda self, value: setattr(inner(self), name, value))
