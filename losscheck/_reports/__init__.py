"""Shows results, and never judges.

`view` decides what to say and draw. Each medium lays that out, with a module for each command. A new output
format is a function of a `view.report.AnalysisView`, beside those of its medium, and a flag in `_cli`.
"""
