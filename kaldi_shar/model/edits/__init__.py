"""What happens to an item's cut when a field comes, goes or changes."""
