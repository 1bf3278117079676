"""Loading the audio and arrays that a Lhotse manifest points at."""
