from dataclasses import dataclass

import pytest

from tiercut import InputError
from tiercut.plugins import make


@dataclass
class Thing:
    size: int = 1
    keep_warm: bool = False


KNOWN = {"thing": Thing}


def test_parameters_take_their_annotated_types():
    assert make("Thing:3, keep-warm=true", KNOWN, "policy") == Thing(3, True)


def test_ones_own_class_is_built_and_an_object_is_taken_as_it_is(tmp_path):
    (tmp_path / "own.py").write_text(
        "class Mine:\n  def __init__(self, k: float = 0): self.k = k\nready = Mine(7)"
    )
    assert make(f"{tmp_path}/own.py:Mine:k=0.5", KNOWN, "policy").k == 0.5
    assert make(f"{tmp_path}/own.py:ready", KNOWN, "policy").k == 7


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("other", "Unknown policy 'other'. Use thing"),
        ("thing:size=big", "size: .*integer"),
        ("thing:colour=red", "colour.*name=value: size, keep_warm"),
        ("thing:keep_warm", "size: .*integer"),
        ("absent.py:Mine", "no such file"),
        ("empty.py:Mine", "defines no 'Mine'"),
        ("broken.py:Mine", "ZeroDivisionError"),
    ],
)
def test_a_wrong_name_says_what_is_wrong(spec, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.py").touch()
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(InputError, match=words):
        make(spec, KNOWN, "policy")
