"""`evaluate`: the scores of a saved model on labelled data."""
