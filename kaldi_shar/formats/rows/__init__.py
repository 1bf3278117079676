"""The formats that have one row for each item, with a column for its audio."""
