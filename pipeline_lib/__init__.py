"""Continual learning of language models from a few examples a task."""
