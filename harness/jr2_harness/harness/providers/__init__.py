"""Model providers: one adapter for each wire, behind one small interface."""
