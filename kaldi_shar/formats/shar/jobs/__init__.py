"""Work that waits for shar-commit: the parts of array jobs, and what a writer could not publish."""
