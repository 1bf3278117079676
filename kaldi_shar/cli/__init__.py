"""The commands: one small module each, with options in, one library call, and a log line out."""
