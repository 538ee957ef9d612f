"""The join and the counts. Time is an argument; nothing here does I/O."""
