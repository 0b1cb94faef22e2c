"""How long a user waits: for a first fit, a command, and one row."""
