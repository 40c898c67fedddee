"""Ways to choose which tasks of a graph go to the edge."""
