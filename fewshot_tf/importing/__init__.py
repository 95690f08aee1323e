"""The reference implementations' PyTorch checkpoints, as our models."""
