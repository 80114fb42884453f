"""One file for each method or modifier. Importing one loads no torch, so a dry run can read its settings."""
