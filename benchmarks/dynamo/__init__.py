"""Ramps load through NVIDIA Dynamo's frontend and mock workers, and scores Foreshock on what was recorded."""
