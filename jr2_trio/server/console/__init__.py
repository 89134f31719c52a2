"""The Console: a page of plain ES modules in `assets/`, and the few routes that only it calls."""
