"""`compare`: linear classifiers side by side, each fitted exactly."""
