import shutil
import stat
import subprocess

import pytest


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_keys_are_private_and_the_command_says_where_they_go(cli, tmp_path):
    finished = cli("keys", tmp_path / "keys")
    assert finished.status == 0
    for part in ("device", "edge", "cloud", "authority"):
        assert str(tmp_path / "keys" / part) in finished.out
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "keys").rglob("*")} == {0o600, 0o700}
    assert [path.parent.name for path in tmp_path.rglob("ca.key")] == ["authority"]


def test_git_does_not_pick_keys_up(cli, tmp_path, need):
    need(shutil.which("git"), "git")
    cli("keys", tmp_path / "keys")
    (tmp_path / "notes").touch()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "-s", "-uall"], cwd=tmp_path) == b"?? notes\n"


@pytest.mark.parametrize("again", [[], ["--add", "edge"]])
def test_keys_are_never_overwritten(cli, tmp_path, again):
    cli("keys", tmp_path)
    before = contents(tmp_path)
    finished = cli("keys", tmp_path, *again)
    assert (finished.status, "never overwritten" in finished.err) == (2, True)
    assert contents(tmp_path) == before


def test_openssl_agrees_on_who_may_do_what(cli, tmp_path, need):
    need(shutil.which("openssl"), "openssl")
    cli("keys", tmp_path)
    cli("keys", tmp_path, "--add", "robot-2")
    cli("keys", tmp_path, "--add", "gpu", "--tier", "cloud", "--days", 30)

    def may(purpose):
        verify = [
            "openssl",
            "verify",
            "-x509_strict",
            "-CAfile",
            tmp_path / "edge/ca.crt",
            "-purpose",
            purpose,
        ]
        runs = {
            path: subprocess.run([*verify, path], capture_output=True) for path in tmp_path.glob("*/tls.crt")
        }
        return {path.parent.name for path, run in runs.items() if run.returncode == 0}

    assert may("sslserver") == {"edge", "cloud", "gpu"}
    assert may("sslclient") == {"edge", "device", "robot-2"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--days", 0], "from 1 to"),
        (["--tier", "edge"], "--add"),
        (["--add", "robot"], "ca.key is missing"),
        (["--add", "../robot"], "cannot name a machine"),
        (["--add", "robot", "--tier", "fog"], "not a tier"),
    ],
)
def test_bad_options_write_nothing(cli, tmp_path, arguments, cause):
    finished = cli("keys", tmp_path / "keys", *arguments)
    assert (finished.status, cause in finished.err) == (2, True)
    assert not any(tmp_path.iterdir())
