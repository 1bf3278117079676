"""The views that cut items into segments."""
