"""Reads JSON, CSV, Parquet and OTLP files, in the many forms in which people and programs save them."""
