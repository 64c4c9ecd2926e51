"""Call a loaded variant on the shared buffers: time it, and read what it returns."""
