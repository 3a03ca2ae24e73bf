"""One module for each library that decodes image files."""
