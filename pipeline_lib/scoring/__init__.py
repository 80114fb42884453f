"""Turns stored answers into scores. Imports no torch, so a new metric reruns no model."""
