"""The HTML reports of `sweep` and `compare`, and the text that `compare` prints."""
