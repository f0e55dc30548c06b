"""results.json, and the reports that are drawn from it alone."""
