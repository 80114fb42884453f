"""Times cgcl beside stock transformers and peft. Every figure is a ratio from one run."""
