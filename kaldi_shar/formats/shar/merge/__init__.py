"""Changing the fields of a set that is there."""
