"""Learners, and the runs that train them."""
