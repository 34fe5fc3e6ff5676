"""What a pool can take, what is asked of it, and how many replicas it needs."""
