"""Reads a Picture from stdin, and writes its SVG to stdout."""

import sys

from .figure import Picture
from .svg import to_svg

picture = Picture.model_validate_json(sys.stdin.buffer.read())
sys.stdout.buffer.write(to_svg(picture.figure(), styled=picture.styled).encode())
