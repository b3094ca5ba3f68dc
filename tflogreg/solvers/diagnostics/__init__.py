"""Checks of whether a problem has an optimum, and of whether the stored weights keep it."""
