import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiercut.errors import InputError
from tiercut.graphs.generator import generate, paper_set


@given(st.integers(1, 60), st.integers(0, 10**6))
def test_a_seed_gives_one_graph_within_the_papers_ranges(tasks, seed):
    graph = generate(tasks, seed=seed, max_parents=3)
    assert graph == generate(tasks, seed=seed, max_parents=3)
    assert len(graph.tasks) == tasks
    assert all(25e3 <= size <= 850e3 for task in graph.tasks for size in (task.work, task.output_bytes))
    assert all(1 <= edge.local_weight <= 10 and 1 <= edge.offload_weight <= 10 for edge in graph.edges)
    assert np.bincount(graph.structure.child, minlength=1).max() <= 3


def test_the_families_differ_in_their_results():
    def ratios(graph):
        return {round(task.output_bytes / task.input_bytes, 3) for task in graph.tasks}

    assert {tuple(ratios(generate(20, "proportional", seed))) for seed in range(30)} == {
        (0.3,),
        (0.4,),
        (0.5,),
    }
    assert len(ratios(generate(20, "independent"))) > 15


def test_the_sets_share_no_graph():
    train, test = (
        {graph.tasks[0].work for graph in paper_set(split, 12, count=20)} for split in ("train", "test")
    )
    assert len(train | test) == 40


@pytest.mark.parametrize(
    "options", [{"tasks": 0}, {"tasks": 10**7}, {"tasks": 5, "family": "x"}, {"tasks": 5, "seed": -1}]
)
def test_refuses_nonsense(options):
    with pytest.raises(InputError):
        generate(**options)
