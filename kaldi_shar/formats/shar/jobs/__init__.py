"""Staged work, from one writer or from the jobs of an array, and how it is committed."""
