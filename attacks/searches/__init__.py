"""One attack a file, and the few routines that they share."""
