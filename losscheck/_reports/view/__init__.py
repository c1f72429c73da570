"""What to say and draw, whatever the medium. Every medium lays out the same `ReportView` and `Chart`."""
