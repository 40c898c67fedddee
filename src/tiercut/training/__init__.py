"""Training of the neural planner. Only `planner` and `recipes` can be imported without PyTorch."""
