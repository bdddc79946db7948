"""The cases. Each says which engines do which work on which table, how answers are checked, and the target."""
