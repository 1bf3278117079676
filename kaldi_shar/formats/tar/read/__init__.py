"""Reading tars as samples, and joining parallel ones."""
