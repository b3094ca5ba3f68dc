"""Model formulas. This package imports formulaic, so it loads only when a formula is used.

formulaic expands the algebra of terms, and supplies the splines and contrasts. It never sees a
column's name or a table.
"""
