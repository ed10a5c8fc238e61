"""The fourth step: rounds under a monitored session, and what hooks may know of them."""
