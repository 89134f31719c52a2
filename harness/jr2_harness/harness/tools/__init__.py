"""The tools that a model can call besides its Menu."""
