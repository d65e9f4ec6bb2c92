"""The contract rejects each of the stores in `wrong_stores.py`, and for the mistake that it has."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

BOTH_PASS = "test_racing_owners_never_both_pass_a_guard"
PARENT_WAKES = "test_a_parent_that_unloads_just_as_its_child_ends_wakes"
NOT_SET = "test_forgot_is_not_set_while_nothing_is_lost"
SET_ONCE = "test_forgot_is_set_once_after_a_lost_batch"
SET_AGAIN = "test_forgot_is_set_again_when_its_batch_is_repeated"
KEPT_WITH_DATA = "test_batch_numbers_are_kept_with_the_data"


def test_the_contract_fails_each_wrong_store_for_its_own_mistake():
    stores = Path(__file__).with_name("wrong_stores.py")
    chosen = "both_pass or test_a_parent or test_forgot or kept_with_the_data"
    command = [sys.executable, "-m", "pytest", stores, "-k", chosen, "-vv", "--tb=line", "-p", "no:cacheprovider"]
    output = subprocess.run(command, capture_output=True, text=True).stdout

    failed = defaultdict(set)
    for test, parameters in re.findall(r"^FAILED .*::(\w+)\[(.*?)\] - (?:AssertionError|assert)", output, re.MULTILINE):
        [store] = re.findall(r"[A-Z]\w+", parameters)
        failed[store].add(test)
    assert failed == {
        "WritesLater": {BOTH_PASS},
        "SnapshotIsolation": {PARENT_WAKES},
        "BlockingSnapshotIsolation": {PARENT_WAKES},
        "NeverSaysForgot": {SET_ONCE, SET_AGAIN, KEPT_WITH_DATA},
        "AlwaysSaysForgot": {NOT_SET, SET_ONCE, KEPT_WITH_DATA},
        "CountsInMemory": {KEPT_WITH_DATA},
    }, output
