"""Plays surges against a simulated pool, and compares Foreshock with other ways of scaling it."""
