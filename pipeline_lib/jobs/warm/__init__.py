"""Warm processes: each imports what some kinds of job need, once, and then forks for every such job."""
