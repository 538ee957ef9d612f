"""An `InputTable` for each kind of file, and how the kind is told."""
