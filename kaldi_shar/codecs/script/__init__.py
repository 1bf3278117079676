"""From a line of a Kaldi script to the object that it points at."""
