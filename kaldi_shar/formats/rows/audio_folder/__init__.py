"""A tree of audio files with their transcripts."""
