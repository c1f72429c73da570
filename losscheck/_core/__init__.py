"""The types that pass between layers, and the statistics and wording that they share."""
