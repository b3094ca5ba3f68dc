"""The features that `compare` and `sweep` train on: pixels, patches or a backbone's output."""
