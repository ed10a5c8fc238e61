"""The arithmetic and the checks that the metrics share."""
