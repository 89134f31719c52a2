"""What starts runs and answers Gates by itself: schedules and webhooks. They use only the runtime's facade."""
