"""The `fstf` command: parse, call the library, present."""
