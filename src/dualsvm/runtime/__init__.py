"""What all layers stand on: compiled leaves, explicit vectors, threads and progress."""
