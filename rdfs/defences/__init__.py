"""Random Deep Feature Selection, and the other defences."""
