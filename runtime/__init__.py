"""What nodes run on: model and tool calls, sync and async, budgets and storage."""
