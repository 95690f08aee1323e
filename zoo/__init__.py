"""Recipes, model cards and small weights: data only."""
