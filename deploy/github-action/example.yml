# Copy to .github/workflows/. OWNER/fwctl is your copy of fwctl's source, and COMMIT a commit of it.
name: test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: OWNER/fwctl/deploy/github-action@COMMIT
        with:
          # Commit the policy in the job's summary as fwctl.yaml, and then remove this line.
          mode: observe
          run: make test
