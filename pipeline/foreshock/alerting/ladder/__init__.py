"""The degradation ladder: when to move, and the limits that each step sets."""
