"""One module per command, joining the layers below into a frozen result."""
