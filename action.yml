name: wheelpin audit
description: Find pin drift and calls that a pinned version rejects, without running the repository's code.

inputs:
  path:
    description: The folder to audit.
    default: "."
  strict:
    description: Fail on warnings too.
    default: "false"
  network:
    description: Whom the audit may ask. "all" is the package index and the repository's URLs; also "index" or "none".
    default: all
  sarif:
    description: A file to write the findings to as SARIF, for code scanning.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.14"
        update-environment: false
    - shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
        AUDIT_PATH: ${{ inputs.path }}
        AUDIT_STRICT: ${{ inputs.strict }}
        AUDIT_SARIF: ${{ inputs.sarif }}
        WHEELPIN_AUDIT_NETWORK: ${{ inputs.network }}
      run: |
        case "$AUDIT_STRICT" in
          true | True | TRUE) options=(--format github --strict) ;;
          false | False | FALSE | "") options=(--format github) ;;
          *) echo "::error::The input strict must be true or false."; exit 2 ;;
        esac
        # -I keeps the checkout off Python's path, so that none of its files can stand in for a module.
        venv="$RUNNER_TEMP/wheelpin-audit"
        "$BASE_PYTHON" -I -m venv "$venv"
        python="$venv/bin/python"
        [ -e "$python" ] || python="$venv/Scripts/python.exe"
        "$python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        if [ -n "$AUDIT_SARIF" ]; then
          "$python" -I -m wheelpin audit --format sarif -- "$AUDIT_PATH" > "$AUDIT_SARIF" || [ $? -eq 1 ]
        fi
        "$python" -I -m wheelpin audit "${options[@]}" -- "$AUDIT_PATH"
