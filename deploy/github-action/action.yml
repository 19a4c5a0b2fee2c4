name: fwctl
description: Run a command that reaches only what a policy allows, and keep its sealed log

inputs:
  run:
    description: The commands, for bash with -e and pipefail
    required: true
  mode:
    description: enforce; or observe, which lets unlisted hosts pass and suggests a policy
    default: enforce
  policy:
    description: The policy's file; by default fwctl.yaml, if there is one
  ceiling:
    description: A policy that neither the policy nor these inputs can widen
  allow:
    description: More rules, one a line
  env:
    description: More variables for the command, as NAME or NAME=VALUE, one a line
  fail-on-deny:
    description: true fails a command that succeeded, if anything was or would have been denied
    default: "false"
  policy-commit:
    description: The commit to read the policy and the ceiling from; empty for the checkout
    default: ${{ github.event.pull_request.base.sha }}
  token:
    description: Fetches that commit, and is kept from the command
    default: ${{ github.token }}
  program:
    description: The path of a built fwctl; by default it is compiled from the action's own commit
  artifact:
    description: The artifact's name; by default fwctl-JOB-RANDOM

outputs:
  exit-code:
    description: The command's exit code, or one of fwctl's
    value: ${{ steps.run.outputs.exit-code }}
  folder:
    description: The folder that has the artifact's files
    value: ${{ steps.run.outputs.folder }}

runs:
  using: composite
  steps:
    - id: run
      shell: bash
      # Inputs travel as variables, so that none becomes part of a script.
      env:
        FWCTL_INPUT_RUN: ${{ inputs.run }}
        FWCTL_INPUT_MODE: ${{ inputs.mode }}
        FWCTL_INPUT_POLICY: ${{ inputs.policy }}
        FWCTL_INPUT_CEILING: ${{ inputs.ceiling }}
        FWCTL_INPUT_ALLOW: ${{ inputs.allow }}
        FWCTL_INPUT_ENV: ${{ inputs.env }}
        FWCTL_INPUT_FAIL_ON_DENY: ${{ inputs.fail-on-deny }}
        FWCTL_INPUT_POLICY_COMMIT: ${{ inputs.policy-commit }}
        FWCTL_INPUT_TOKEN: ${{ inputs.token }}
        FWCTL_INPUT_PROGRAM: ${{ inputs.program }}
        FWCTL_INPUT_ARTIFACT: ${{ inputs.artifact }}
      run: exec bash "$GITHUB_ACTION_PATH/run.sh"

    - if: always() && steps.run.outputs.folder != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.run.outputs.artifact }}
        path: ${{ steps.run.outputs.folder }}
        if-no-files-found: error
