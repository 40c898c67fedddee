"""A model, live: the device side (`Session`) and the worker side (`ModelService`)."""
