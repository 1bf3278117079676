"""Feature arithmetic as plain numpy functions."""
