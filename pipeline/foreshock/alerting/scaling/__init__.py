"""The replica count to ask for, and how long replicas take to come."""
