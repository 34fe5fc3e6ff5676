"""Detectors, a file each. `base` has the protocol that they share."""
