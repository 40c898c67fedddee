"""Policies: each chooses a split for every frame, and learns from the outcome."""
