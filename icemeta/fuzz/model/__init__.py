"""What the spec says a catalog must do, over plain JSON. It shares no code with the `apply` that our catalogs run."""
