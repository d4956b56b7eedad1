"""One Stan density per family."""
