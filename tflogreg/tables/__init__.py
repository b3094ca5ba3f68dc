"""Turns arrays and data frames into matrices of features and outcomes. It knows no solver."""
