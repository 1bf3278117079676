"""Comparing transcripts."""
