"""The sinks of Shar sets, one for each mode, and the publishing that they share."""
