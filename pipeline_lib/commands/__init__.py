"""The work behind each command. A function here returns what the command prints."""
