"""Reading a data directory."""
