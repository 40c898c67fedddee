import json
import math

import pytest

from tests.profiles.toy import ALL_CLOUD, DEVICE_THEN_EDGE, EDGE_THEN_CLOUD, LOCAL, cut, toy_profile
from tiercut.errors import InputError
from tiercut.profiles.actions import find_action, list_actions
from tiercut.profiles.built_in import load_profile
from tiercut.profiles.price import device_j, edge_j, latency_ms, patience_ms
from tiercut.profiles.profile import Packing


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (LOCAL, (400, 5 * 0.4, 0)),
        (DEVICE_THEN_EDGE, (100 + 4 + 20 + 3 + 60 + 10 + 10, 5 * 0.104 + 2 * 0.03, 10 * 0.063)),
        (EDGE_THEN_CLOUD, (80 + 20 + 2 + 40 + 1 + 15 + 20 + 10 + 40, 2 * 0.09, 10 * 0.022 + 0.06)),
        (ALL_CLOUD, (80 + 160 + 20 + 20 + 10 + 40, 2 * 0.09, 0.18)),
    ],
)
def test_prices_equal_those_worked_out_on_paper(row, expected):
    action = list_actions(toy_profile())[row]
    assert (latency_ms(action, 100, 50), device_j(action, 100), edge_j(action, 50)) == pytest.approx(expected)


def test_a_dead_link_matters_only_to_a_split_that_uses_it():
    actions = list_actions(toy_profile())
    assert latency_ms(actions[LOCAL], 0, 0) == 400
    assert latency_ms(actions[DEVICE_THEN_EDGE], 100, 0) == 207
    assert latency_ms(actions[ALL_CLOUD], 100, 0) == math.inf


@pytest.mark.parametrize(
    ("given", "expected"), [((120, 900), 120), ((math.inf, 900), 1800), ((math.inf, 9), 1000)]
)
def test_patience(given, expected):
    assert patience_ms(*given) == expected


def test_the_actions_are_the_allowed_splits_with_all_local_last():
    def splits(*arguments):
        actions = list_actions(toy_profile(), *arguments)
        return list(zip(actions.device_cut, actions.edge_cut, strict=True))

    assert splits() == [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)]
    assert splits(False) == [(0, 2), (1, 2), (2, 2)]
    assert splits(True, 1) == [(1, 1), (1, 2), (2, 2)]
    with pytest.raises(InputError, match="0 to 2"):
        splits(True, 3)
    with pytest.raises(InputError, match="no cloud"):
        find_action(list_actions(toy_profile(), cloud=False), 0, 1)


def test_the_errors_of_both_links_count_together():
    packings = {"lossless": Packing(bytes=100), "int8": Packing(bytes=25, error=0.06)}
    cuts = [cut(name, 1).model_copy(update={"packings": packings}) for name in "abc"]
    actions = list_actions(toy_profile(cuts=cuts, tolerance=0.1))
    both_links = actions[(actions.device_cut == 0) & (actions.edge_cut == 1)]
    assert both_links[["edge_link_bits", "cloud_link_bits"]].tolist() == [(800, 800), (800, 200), (200, 800)]
    assert len(list_actions(toy_profile(cuts=cuts))) == 6


def test_the_built_in_profile_is_the_papers():
    profile, packed = load_profile("yolov5n"), load_profile("yolov5n-packed")
    assert len(list_actions(profile)) == 105
    assert (profile.all_local_ms, profile.all_local_j) == pytest.approx((450, 5.89), abs=0.02)
    assert [list_actions(each)[0].edge_link_bits / 8 for each in (profile, packed)] == [
        12 * 640**2,
        3 * 640**2,
    ]


def test_a_profile_survives_saving(tmp_path):
    toy_profile().save(tmp_path / "toy.json")
    assert load_profile(tmp_path / "toy.json") == toy_profile()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "newer"),
        ({"cuts": []}, "2 blocks need 3 cuts"),
        ({"jitter": {"edge": -1}}, "jitter.edge"),
        ({"nmae": "x"}, "nmae"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_place(tmp_path, change, message):
    (path := tmp_path / "toy.json").write_text(json.dumps(toy_profile().model_dump() | change))
    with pytest.raises(InputError, match=message):
        load_profile(path)
