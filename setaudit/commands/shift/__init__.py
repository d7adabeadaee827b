"""`setaudit shift`: how far new data lies from the old, and what that costs."""
