"""The runtime's pure core: `advance(state, messages, now)` gives a `Commit`. No Trio, no store and no clock."""
