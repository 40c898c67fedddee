"""The ways to choose cuts. A session checks them before its first frame, so this imports nothing heavy."""

from tiercut.arguments import WHOLE_NUMBER
from tiercut.errors import InputError

RULES = ("spread", "single-tensor")
MAX_BLOCKS = 256


def check_cut_rule(rule: str, count: int) -> None:
    if rule not in RULES:
        raise InputError(f"There is no rule {rule!r} for cuts. Choose from: {', '.join(RULES)}.")
    WHOLE_NUMBER.require(cut_count=count)
    if not 0 <= count < MAX_BLOCKS:
        raise InputError(f"The number of inner cuts must be from 0 to {MAX_BLOCKS - 1}, not {count}.")
