"""The ops from matrix products, for any device. Each backward pass rebuilds what it needs."""
