"""The numerical methods that minimise an objective."""
