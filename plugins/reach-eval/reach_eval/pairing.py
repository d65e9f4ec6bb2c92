"""Pairs the items of an expected set with the members of an output's, in whatever order they come."""

from collections.abc import Callable
from typing import Any

from msgspec import json


def pair_up(items: list[Any], members: list[Any], matches: Callable[[int, int], bool]) -> dict[int, int]:
    """As many pairs as there can be, from an item's position to its member's. `matches` takes those two positions.

    A record that gives few fields may match several members, so it gives way to one that has no other match.
    """
    # Items that are spelt just as a member is need no search, which takes time with the square of their number.
    unpaired = {json.encode(member): position for position, member in enumerate(members)}
    spelt_alike: dict[int, int] = {}
    for position, item in enumerate(items):
        if (member := unpaired.pop(json.encode(item), None)) is not None:
            spelt_alike[position] = member

    item_of: dict[int, int] = {}

    def find_member(item: int, tried: set[int]) -> bool:
        for member in unpaired.values():
            if member not in tried and matches(item, member):
                tried.add(member)
                if member not in item_of or find_member(item_of[member], tried):
                    item_of[member] = item
                    return True
        return False

    for position in range(len(items)):
        if position not in spelt_alike:
            find_member(position, set())
    return spelt_alike | {item: member for member, item in item_of.items()}
