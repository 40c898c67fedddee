"""What is never used is never measured. So now and then, choose as if an idle tier had recovered."""

from tiercut.compiled import outlined
from tiercut.policies.adaptive.costs import last_safe_ms
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.search import cheapest, list_offers
from tiercut.policies.adaptive.state import LUCKS, State

HOPED_RATE = 3.0  # in a trial, a link is taken to be so many times as fast as it seems
HOPED_PACE = 0.5  # and a worker to need this share of its time: it may have been busy while it was profiled
FIRST_PATIENCE, MOST_PATIENCE = 4.0, 512.0  # idle frames until a trial; it doubles with each
SPARE_TO_RISK = 2.5  # misses that must be to spare for a trial that cannot be taken back in time


@outlined
def is_due(trial: Record) -> bool:
    if trial.idle < trial.patience:
        return False
    trial.idle, trial.patience = 0.0, min(2 * trial.patience, MOST_PATIENCE)
    return True


@outlined
def count_use(trial: Record, used: bool, as_trial: bool) -> None:
    trial.idle = 0.0 if used else trial.idle + 1
    if used:
        trial.patience = max((0.5 if as_trial else 0.95) * trial.patience, FIRST_PATIENCE)


@outlined
def hopeful_row(state: State, row: int, elapsed_ms: float) -> int:
    """A row that uses one tier more than `row` does, if there is hope for one. This changes the terms."""
    desk, for_cloud = state.desk[0], state.actions[row].uses_edge
    _hope(desk.terms, for_cloud)
    list_offers(state)
    offer = state.offers[cheapest(state.offers, desk, elapsed_ms)[0]]
    is_new = state.actions[offer.row].uses_cloud if for_cloud else state.actions[offer.row].uses_edge
    is_safe = desk.terms.per_miss == 0 or elapsed_ms + offer.ready_ms <= last_safe_ms(offer, desk.terms)
    late_anyway = not for_cloud and state.offers[desk.offer_count - 1].ready_ms > desk.terms.deadline_ms
    may_try = is_safe or late_anyway or state.run[0].budget.spare > SPARE_TO_RISK
    return int(offer.row) if is_new and may_try else row


@outlined
def _hope(terms: Record, for_cloud: bool) -> None:
    terms.handling_pace, terms.reply_ms = min(terms.handling_pace, 1.0), min(terms.reply_ms, 0.0)
    if for_cloud:
        terms.cloud_pace = min(terms.cloud_pace, 1.0) * HOPED_PACE
        for luck in range(LUCKS):
            terms.cloud_ms_a_bit[luck] /= HOPED_RATE
    else:
        terms.edge_pace, terms.bits_factor = min(terms.edge_pace, 1.0) * HOPED_PACE, 1 / HOPED_RATE
