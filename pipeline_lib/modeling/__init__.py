"""Frozen T5 and LLaMA-type models over packed rows, and the ways to adapt them."""
