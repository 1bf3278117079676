"""Many values for each key: SampleReader and SampleWriter, over tar shards and Shar sets."""
