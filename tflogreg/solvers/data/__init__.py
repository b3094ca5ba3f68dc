"""The rows of a problem: how they are checked, held, scaled and multiplied."""
