network:
  allow:
    - example.com
