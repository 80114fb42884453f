"""What the workflow's rules ask about an experiment, and the commands that they run."""
