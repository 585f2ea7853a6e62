"""What was done to a photo, and where: `rdfs inspect`."""
