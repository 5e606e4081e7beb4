"""`edge-daemon watch`: a process of its own that brings a camera's frames, or a folder's files, to the daemon."""
