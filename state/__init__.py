"""The data of a run: state schemas, replies, records, limits and errors."""
