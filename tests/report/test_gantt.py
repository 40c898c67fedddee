from tiercut.graphs.steps import Step
from tiercut.report.gantt import gantt_figure


def test_a_bar_spans_its_step():
    device, _, edge, _ = gantt_figure([Step("edge", "<b>", 1, 3)]).data
    assert (edge.base, edge.x, edge.text, device.x) == ((1,), (2,), ("&lt;b&gt;",), ())


def test_many_steps_merge_but_a_visible_gap_stays():
    steps = [Step("device", "t", start, start + 1) for start in [*range(5000), *range(6000, 9000)]]
    bars = gantt_figure(steps).data[0]
    assert (bars.base, bars.x, bars.text) == ((0, 6000), (5000, 3000), ("5,000 steps", "3,000 steps"))


def test_a_schedule_below_a_second_is_in_milliseconds():
    figure = gantt_figure([Step("device", "t", 0.25, 0.5)])
    assert (figure.data[0].base, figure.data[0].x) == ((250,), (250,))
    assert figure.layout.xaxis.title.text == "time (ms)"
