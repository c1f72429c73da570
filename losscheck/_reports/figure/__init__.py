"""Images, drawn with matplotlib."""
