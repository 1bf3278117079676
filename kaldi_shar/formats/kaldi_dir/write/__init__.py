"""Writing a data directory."""
