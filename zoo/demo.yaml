# What every recipe uses on the embedded glyphs, before its own `demo` section.
# A mirrored or tightly cropped letter is another letter, and glyphs have no colour.
image_size: 32
margin: 1.0
epochs: 2
episodes: 25
augmentation: {crop_area: [0.7, 1.0], shift: 0, flip: 0, jitter: 0, erase: 0}
