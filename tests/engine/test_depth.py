"""The limit on how deep a payload is nested."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_core import LimitExceeded
from reach_core.config import Limits
from reach_core.protocol.codec import check_limits

TEXT = st.text('[]{}"\\a', max_size=4)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4))


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.integers(1, 30))
def test_only_brackets_outside_strings_count(value, copies):
    nested = [[value] * copies]
    data, depth = json.dumps(nested).encode(), depth_of(nested)
    check_limits(data, "it", Limits(payload_depth=depth))
    with pytest.raises(LimitExceeded, match="nested deeper"):
        check_limits(data, "it", Limits(payload_depth=depth - 1))
