"""Comparing models: benchmark tables, loss landscapes and activation maps."""
