"""A long run under load, which must leave fwctl as it found it."""
