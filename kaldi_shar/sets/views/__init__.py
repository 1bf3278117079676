"""Views: functions from a Source to a Source. They copy nothing, and work on every format."""
