"""The Stan text that programs are assembled from."""
