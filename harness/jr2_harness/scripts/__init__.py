"""Scripts that run git in an Agent's folders, confined as the Agent is. They import only the standard library."""
