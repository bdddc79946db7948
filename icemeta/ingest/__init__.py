"""Writers built on the engine: `history` for replay-safe immutable history, and `sink` for many tables at once.

Both load pyarrow, so each is imported by its full name. `inputs` reads the files that feed them.
"""
