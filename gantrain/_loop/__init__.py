"""Step four: the training loop under a monitored session, and the base of its hooks."""
