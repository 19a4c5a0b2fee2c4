# Python packages, for pip, uv and Poetry
network:
  allow:
    - pypi.org:443                # the index
    - files.pythonhosted.org:443  # the packages
