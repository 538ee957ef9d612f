"""An `InputTable` for each kind of file."""
