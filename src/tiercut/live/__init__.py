"""Workers, the testbed and whole runs: what the commands `serve`, `profile` and `run` do."""
