"""The wiring of each graph: its nodes, and the routers that enforce its caps."""
