"""What the search and the table estimators both tune with: candidates, a study, and a clock."""
