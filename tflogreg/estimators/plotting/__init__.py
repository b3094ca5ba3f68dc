"""The estimators' figures. Matplotlib is imported only when one is drawn."""
