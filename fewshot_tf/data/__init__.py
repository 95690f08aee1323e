"""Images: where they come from, decoding, episodes and augmentation."""
