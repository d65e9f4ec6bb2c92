"""A replacement for `sys.argv` and `sys.path`, whose contents depend on who uses it."""

from collections.abc import Callable
from typing import Any


class ListByCaller(list[str]):
    """A real list, since Python demands one, that holds the program's items. Wrapped code uses another through it."""

    def for_caller(self) -> list[str] | None:
        """The list that the running code uses instead, if any."""
        raise NotImplementedError

    def __radd__(self, other: list[str]) -> list[str]:
        return [*other, *self]

    def __iadd__(self, other: Any) -> "ListByCaller":  # type: ignore[override, misc]
        self.extend(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """`multiprocessing` sends both lists to a new process, which should get plain ones."""
        return list, (self.copy(),)


def _forwarding(name: str) -> Callable[..., Any]:
    list_method = getattr(list, name)

    def method(self: ListByCaller, *arguments: Any, **keywords: Any) -> Any:
        other = self.for_caller()
        return list_method(self if other is None else other, *arguments, **keywords)

    return method


for _name in (
    *("__getitem__", "__iter__", "__reversed__", "__len__", "__contains__", "__eq__", "__ne__", "__add__", "__repr__"),
    *("__setitem__", "__delitem__", "append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("copy", "count", "index"),
):
    setattr(ListByCaller, _name, _forwarding(_name))
