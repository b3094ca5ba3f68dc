"""What a fit can say about itself: effects, tests and profiles, with numbers from `inference`."""
