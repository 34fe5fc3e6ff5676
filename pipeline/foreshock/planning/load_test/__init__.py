"""Ramps real load against an endpoint to find the rate at which it misses an objective."""
