"""Relevance propagation, class activation maps and their pictures."""
