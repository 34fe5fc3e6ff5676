"""The parts of a pool's saved state, and how older ones are brought up to date. `snapshot` puts them together."""
