"""What the steps of the graphs do."""
