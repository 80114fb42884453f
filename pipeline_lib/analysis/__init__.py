"""Metrics and statistics. Imports no torch."""
