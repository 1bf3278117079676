"""The server of shar-browse. Its page is in `page/`, as the browser gets it."""
