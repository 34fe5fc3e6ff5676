"""Translates the input from gateways, engines, Kafka topics and files into events."""
