"""What waits in a work folder while a set is being written."""
