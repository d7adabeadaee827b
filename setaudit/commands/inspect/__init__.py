"""What a model is: its inputs, pools and blocks, and whether it is a set function."""
