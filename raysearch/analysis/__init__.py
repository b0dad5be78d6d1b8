"""Fronts, statistics and reports, from a run folder alone."""
