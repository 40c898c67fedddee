import plotly.graph_objects as go
import pytest

from tiercut.report.page import Page, as_text

NAME = "</script><img src=x onerror=\"throw Error('ran')\"><a href='https://example.invalid'>a</a>"


def test_a_users_name_stays_text(tmp_path, check_page):
    page = Page(NAME)
    page.heading(NAME)
    page.text(NAME)
    page.table([NAME], [[NAME]])
    layout = {"xaxis_title": "time (s)", "yaxis_title": "Mbit/s", "showlegend": True}
    page.figure(go.Figure(go.Scatter(y=[1, 2], name=as_text("<b>bold</b>"), hovertext=NAME), layout))
    page.save(tmp_path / "page.html")
    text = check_page(tmp_path / "page.html")
    assert text.count(NAME) == 5
    assert "<b>bold</b>" in text


def test_the_check_notices_an_axis_without_a_title(tmp_path, check_page):
    page = Page("Bare")
    page.figure(go.Figure(go.Scatter(y=[1, 2]), {"xaxis_title": "time (s)"}))
    page.save(tmp_path / "page.html")
    with pytest.raises(AssertionError):
        check_page(tmp_path / "page.html")
