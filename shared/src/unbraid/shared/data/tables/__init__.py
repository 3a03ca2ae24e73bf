"""Tables: from a file to cells, and from cells to typed columns."""
