"""The probes and reports of `foreshock check`."""
