"""The sinks of Shar sets, one for each purpose, and the publishing that they share."""
