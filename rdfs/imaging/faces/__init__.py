"""Faces in a photo: their boxes, and the colour of the light on them."""
