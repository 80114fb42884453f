"""From settings to runs, stage identities and paths. Imports no torch."""
