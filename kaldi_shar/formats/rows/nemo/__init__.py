"""NeMo's tarred sets."""
