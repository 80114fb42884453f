"""The training loop, evaluation, checkpoints and DeepSpeed."""
