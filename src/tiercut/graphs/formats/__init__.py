"""Readers of other tools' graphs. Each gives the content of our own JSON, which is then checked once."""
