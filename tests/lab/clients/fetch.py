"""Prints the page at a URL."""

import sys
import urllib.request

with urllib.request.urlopen(sys.argv[1], timeout=20) as response:
    sys.stdout.buffer.write(response.read())
