"""The evidence review: its policy, its task directory and its steps."""
