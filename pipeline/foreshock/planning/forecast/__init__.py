"""Hourly forecasts: `series` holds the past, `models` predict, `combine` weighs them, `outlook` builds the result."""
