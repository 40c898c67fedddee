import os

import pytest

from tiercut import InputError, Profile, load_profile
from tiercut.files.disk import read_text, replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")

    def write_half():
        with replacing(path) as file:
            file.write(b"ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept", "old")]


def test_a_file_above_its_limit_is_refused(tmp_path):
    (tmp_path / "large").write_bytes(bytes(2000))
    with pytest.raises(InputError, match=r"limit of 0\.001 MB"):
        read_text(tmp_path / "large", 0.001)


@pytest.mark.parametrize("changes", [{}, {"cloud_link": None}])
def test_a_profile_survives_saving_and_a_windows_editor(tmp_path, changes):
    profile, path = load_profile("yolov5n").model_copy(update=changes), tmp_path / "profile.json"
    profile.save(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Profile.load(path) == profile


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 2, "new": 1}', "newer .* Upgrade tiercut"),
        ("[" * 100_000, "recursion"),
        ('{"name": 5}', "name: "),
        ('{"edge_link": {"mbps": 5,\n"mbps": 9}}', 'duplicate key "mbps" at line 2'),
        ('{"Name": "a", "edge_link": {"rttMs": 5}}', "edge_link.rttMs: .* as 'rtt_ms'; Name: .* as 'name'"),
    ],
    ids=["newer", "nested", "wrong", "twice", "capitals"],
)
def test_a_stored_file_that_cannot_be_read_says_why(tmp_path, text, words):
    (tmp_path / "profile.json").write_text(text)
    with pytest.raises(InputError, match=words):
        Profile.load(tmp_path / "profile.json")


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        write_text(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()
