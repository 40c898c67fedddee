import base64
import json

import numpy as np

from tiercut.profiles.log import LOG, to_log
from tiercut.profiles.record import FrameRecord
from tiercut.report.frames import add_frames
from tiercut.report.page import Page


def drawn(logs):
    add_frames(page := Page("frames"), logs)
    traces = [
        trace for block in page.blocks if "figure" in block for trace in json.loads(block["figure"])["data"]
    ]
    return page, {
        trace["name"]: np.frombuffer(base64.b64decode(trace["y"]["bdata"]), "f4") for trace in traces
    }


def test_a_million_frames_make_a_small_page_that_still_shows_one_miss():
    log = np.zeros(1_000_000, LOG)
    log["time_s"], log["latency_ms"], log["deadline_ms"] = np.arange(len(log)), 100, 500
    log["device_cut"][500_000:], log["edge_cut"] = 3, 7
    log["latency_ms"][123_456], log["missed"][123_456] = 900, True
    page, lines = drawn({"mine": log})
    assert len(str(page.blocks)) < 200_000
    assert (lines["mine: missed"][123], np.isfinite(lines["mine: missed"]).sum()) == (900, 1)
    assert lines["mine: on the device"].tolist() == [0] * 500 + [3] * 500


def test_a_live_log_shows_the_rates_that_were_measured_and_names_stay_text():
    log = to_log([FrameRecord(0, 0.0, -1, 0, 0), FrameRecord(1, 0.5, 0, 0, 2, measured_edge_mbps=40)])
    _, lines = drawn({"<b>mine": log, "empty": log[:0]})
    np.testing.assert_array_equal(lines["edge link, as measured"], [np.nan, 40])
    assert "&lt;b&gt;mine" in lines
    assert "deadline" not in lines
