"""Images, masks and volumes: reading, resizing, and data sets of them."""
