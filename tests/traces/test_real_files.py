"""The published traces, against the figures that come with them."""

import re

import numpy as np
import pandas as pd
import pytest

from tiercut.errors import InputError
from tiercut.traces import read_link, read_trace, synthetic_trace

# Only these folders are ambiguous. The series that the notes name goes in `column`.
OPTIONS = {
    "5g-speedtest-sigcomm21": {"period_s": 1},
    "5g-uplink-walking-sigcomm21": {},
    "gnettrack-5g-ireland": {"unit": "kbps"},
    "car-driving-trace-1.csv": {},
}
RECORDINGS = {
    "wifi": "lab-wifi",
    "5g": "speedtest-5g",
    "wifi-campus": "campus-wifi",
    "5g-walking": "walking-5g",
}


def published(shared):
    for section in (shared / "data" / "SOURCES.md").read_text().split("\n## traces/")[1:]:
        folder, _, text = section.partition("\n## ")[0].partition("\n")
        for name, series, mean, notes in re.findall(r"(?m)^\| (\S+) \| (.+?) \| \d+ \| (\S+) \|(.*)$", text):
            yield shared / "data" / "traces" / folder / name, series, float(mean), notes


def mean_over_seconds(path, series):
    """For files with missing and repeated seconds, whose notes give only the mean of the rows."""
    rows = pd.read_csv(path)
    times = pd.to_datetime(rows.iloc[:, 0].str.replace(r"\D", "", regex=True), format="%Y%m%d%H%M%S")
    return rows[series].groupby(times).mean().asfreq("1s", method="ffill").mean()


def test_every_file_is_read_to_its_published_mean(shared):
    unread = {
        path for path in (shared / "data" / "traces").glob("*/*") if path.name not in ("LICENSE", "COPYING")
    }
    for path, series, row_mean, notes in published(shared):
        options = OPTIONS.get(path.parent.name, OPTIONS.get(path.name))
        if options is not None:
            with pytest.raises(InputError, match="--column"):
                read_trace(path)
        trace = read_trace(path) if options is None else read_trace(path, column=series, **options)
        weighted = re.search(r"(time-weighted|whole-file) mean ([\d.]+)", notes)
        if "whole-file" not in notes:
            assert trace.mbps.mean() == pytest.approx(row_mean, abs=1e-4), path
        expected = float(weighted[2]) if weighted else row_mean
        if path.parent.name in ("gnettrack-5g-ireland", "5g-uplink-walking-sigcomm21"):
            expected = mean_over_seconds(path, series) / (1000 if options else 1)
        assert trace.mean_mbps == pytest.approx(expected, rel=0.01), path
        unread.discard(path)
    assert [path.parent.name for path in unread] == ["eyewear-wifi"]  # it has no table; see below


def test_the_eyewear_trace_needs_its_unit_and_has_a_bad_row(shared):
    path = shared / "data" / "traces" / "eyewear-wifi" / "wifi.csv"
    for options, remedy in [({}, "--unit"), ({"unit": "MB/s"}, "negative.*--skip-bad-rows")]:
        with pytest.raises(InputError, match=re.compile(remedy, re.DOTALL)):
            read_trace(path, **options)
    assert read_trace(path, unit="MB/s", skip_bad_rows=True).mean_mbps == pytest.approx(330, abs=0.5)


@pytest.mark.parametrize("name", RECORDINGS)
def test_built_in_traces_have_the_recordings_statistics(shared, name):
    real, ours = np.loadtxt(shared / "reference" / "traces" / f"{RECORDINGS[name]}.txt"), read_link(name).mbps
    assert (ours.mean(), ours.std()) == pytest.approx((real.mean(), real.std()), rel=0.02)
    for lag in (1, 10, 30):
        correlations = [np.corrcoef(mbps[:-lag], mbps[lag:])[0, 1] for mbps in (real, ours)]
        assert np.ptp(correlations) < 0.12


def test_built_in_traces_say_what_they_are_and_repeat():
    assert read_link("WiFi").name == "wifi (synthetic)"
    assert np.array_equal(read_link("5g").mbps, synthetic_trace("5g").mbps)
    assert not np.array_equal(read_link("5g").mbps, synthetic_trace("5g", seed=1).mbps)
