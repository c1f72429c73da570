"""Formats that programs read, a module for each."""
