"""All that a device imports. Nothing here needs a numerical library."""
