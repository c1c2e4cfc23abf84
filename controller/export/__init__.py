"""Taking a run away: its policy as source code or data, and its log as CSV."""
