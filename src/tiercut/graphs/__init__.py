"""Task graphs: what they hold, where they come from, and the price of a plan."""
