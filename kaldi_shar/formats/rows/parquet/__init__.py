"""Parquet files, as Hugging Face's `datasets` has them."""
