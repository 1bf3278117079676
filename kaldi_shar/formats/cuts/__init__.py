"""Lhotse's manifests of cuts."""
