"""Sources, sampling, prompts and augmentation. Imports no torch."""
