"""What all parts share: argument checks, limits, printing, files and repeated work."""
