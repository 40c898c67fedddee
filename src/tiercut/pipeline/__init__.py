"""A graph of tasks, live: measured, planned, and run across device and edge."""
