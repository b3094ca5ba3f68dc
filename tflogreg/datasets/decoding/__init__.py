"""Turns one image file into an array. `images.py` is the way in, and the rest serve it."""
