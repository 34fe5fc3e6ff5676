"""Capacity planning: forecasts, sizing, campaign review, rollout gates and drills."""
