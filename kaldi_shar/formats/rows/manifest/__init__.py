"""One row for each utterance, in CSV, TSV or JSON Lines."""
