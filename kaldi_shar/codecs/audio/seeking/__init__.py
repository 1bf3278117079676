"""Reading a piece of a long recording without decoding the rest."""
