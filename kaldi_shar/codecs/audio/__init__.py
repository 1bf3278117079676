"""Audio files: telling their format, decoding, encoding and changing them. `wave` is the value type of tables."""
