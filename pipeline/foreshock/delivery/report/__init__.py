"""Compares the warnings given with the breaches that happened, to evaluate alerts, as in shadow mode."""
