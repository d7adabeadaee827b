"""What an input's name suggests. A name only orders or rules out readings; analysis has the last word."""

import re

_WORD = r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:{})(?:$|[\W_\dA-Z])"

MASK = re.compile(r"mask|pad|valid|present", re.IGNORECASE)
PADDING = re.compile(r"pad", re.IGNORECASE)
LENGTH = re.compile(_WORD.format("lens?|lengths?|counts?|sizes?|num|n"))
WEIGHT = re.compile(r"weight|energy|charge|mass|^(w|z|zs|pt|q)$", re.IGNORECASE)
BATCH_VECTOR = re.compile(r"batch|index|idx|segment|graph", re.IGNORECASE)
OFFSETS = re.compile(r"offset", re.IGNORECASE)
