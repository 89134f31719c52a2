"""A Machine as a picture: `figure` says what is in it, `layout` where, and `svg` and `mermaid` write it."""
