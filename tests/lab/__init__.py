"""A stand-in internet, and hosts to run fwctl on. README.md shows how to write a test."""
