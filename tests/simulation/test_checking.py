import math
import random

import pytest

from tiercut.errors import InputError
from tiercut.policies.contract import Decision
from tiercut.simulation import check_policy


@pytest.mark.parametrize("policy", ["local", "static", "neurosurgeon-energy", "double-q", "adaptive"])
def test_our_own_policies_pass(policy):
    check_policy(policy)


def policy_with(**steps):
    return type("Mine", (), {"choose": lambda self, situation: 0} | steps)()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (object(), "no `choose"),
        (policy_with(choose=lambda self, seen: (0, 13)), r"good links.*returned \(0, 13\)"),
        (policy_with(choose=lambda self, seen: 104), "without a cloud.*0 to 13"),
        (policy_with(choose=lambda self, seen: Decision(0, math.nan)), "nan"),
        (
            policy_with(choose=lambda self, seen: int(1 / seen.last_edge_mbps)),
            r"dead links.*ZeroDivision.*\.py, line",
        ),
        (policy_with(choose=lambda self, seen: int(seen.goal.deadline_ms) % 2), "without a deadline"),
        (policy_with(choose=lambda self, seen: int(seen.last_edge_mbps) % 2), "live, before any rate"),
        (policy_with(choose=lambda self, seen: random.randrange(5)), "same seed"),
        (policy_with(probe=lambda self, seen: "yes"), "tiercut.Probe"),
        (
            policy_with(choose=lambda *_: Decision(0, review_ms=1), review=lambda *_: Decision(1)),
            "same action",
        ),
        (policy_with(learned=lambda self: {}, resume=lambda self, setting, learned: learned["x"]), "saved"),
    ],
)
def test_a_fault_is_named_with_the_case_that_shows_it(policy, message):
    with pytest.raises(InputError, match=message):
        check_policy(policy)
