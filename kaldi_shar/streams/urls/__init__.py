"""Objects on web servers and in stores."""
