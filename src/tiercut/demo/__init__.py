"""The first-run example."""
