"""Sends alerts to receivers, and reports afterwards on how accurate they were."""
