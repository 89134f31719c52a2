"""An Instance's files as one published, content-addressed package."""
