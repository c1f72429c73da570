"""Text for a terminal or a pipe, a module for each command."""
