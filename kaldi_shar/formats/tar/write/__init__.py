"""Writing one tar, or a folder of them."""
