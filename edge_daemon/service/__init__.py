"""The work, with no sockets."""
