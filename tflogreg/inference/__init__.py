"""Standard errors, tests, profiles and effects. It works on matrices, and knows no frame."""
