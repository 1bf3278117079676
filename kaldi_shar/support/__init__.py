"""Small tools that every layer uses and that know nothing of speech."""
