"""Trains tiny models under many seeds, to measure how often `compare` is wrong."""
