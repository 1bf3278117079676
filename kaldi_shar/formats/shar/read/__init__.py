"""Reading a Shar set: in order, by position and by key."""
