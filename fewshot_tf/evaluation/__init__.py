"""Accuracy, intervals and the faithfulness of heatmaps."""
