"""What splitting a model costs: the profile, the price of a split, and the record of a frame."""
