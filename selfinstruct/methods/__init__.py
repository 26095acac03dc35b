"""What goes beyond one table: search, judge and compression. None is needed for a plain run."""
