name: Evals gate
description: Asks a preview and production the same questions, and fails if the preview is worse.
branding: {icon: check-circle, color: green}

inputs:
  suites:
    description: The suite file.
    default: suites.yaml
  candidate:
    description: The address of the build under test. It may be left out if the suite has a `candidate` block.
  main:
    description: The address of production. By default, the suite's target.
  main-commit:
    description: The commit that production runs. With it, production's answers are reused for a day.
  wait:
    description: Seconds to wait for a deployment that is still starting.
  fail-on:
    description: The mildest verdict that fails the step, `fail` or `warn`.
    default: fail
  fail-fast:
    description: '`true` ends the gate as soon as a fail is certain.'
    default: 'false'
  max-calls:
    description: The most calls to the apps and the judge together. It can only lower the suite's cap.
  max-cost:
    description: The most dollars that those calls may cost. It can only lower the suite's cap.
  suite:
    description: The suite's name. By default, the first in the file.
  commit:
    description: The commit that the candidate runs. By default, the pull request's head.
    # On a pull request, github.sha is a merge commit that no preview runs.
    default: ${{ github.event.pull_request.head.sha || github.event.workflow_run.head_sha || github.sha }}
  app-dir:
    description: The folder that holds the app's `.seagit/evals/`, if it has one.
    default: .
  install:
    description: '`runtime`; `extras`, which adds Ragas and MLflow; or `none`, to use the `evals` on PATH.'
    default: runtime
  comment:
    description: '`true` keeps the summary as one comment on the pull request. It needs `pull-requests: write`.'
    default: 'false'
  github-token:
    description: The token for that comment. No other step is given it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: '`pass`, `warn`, `fail`, `error` or `cancelled`.'
    value: ${{ steps.summary.outputs.verdict }}
  reports:
    description: The folder with summary.md, junit.xml and report.html.
    value: ${{ steps.prepare.outputs.reports }}

# Inputs reach scripts only as environment variables, so none can become a command.
runs:
  using: composite
  steps:
    # actions/setup-python's builds need a library path, which a `container:` job lacks. uv's stand alone.
    - id: uv
      if: inputs.install != 'none'
      uses: astral-sh/setup-uv@v7
      with:
        version: latest
        enable-cache: false
        ignore-empty-workdir: true

    - id: install
      name: Install evals
      if: inputs.install != 'none'
      shell: bash
      env:
        INSTALL: ${{ inputs.install }}
        UV: ${{ steps.uv.outputs.uv-path }}
      run: |
        if [[ $INSTALL != runtime && $INSTALL != extras ]]; then
          echo "::error::The input 'install' must be runtime, extras or none."
          exit 2
        fi
        venv=$RUNNER_TEMP/evals-venv
        "$UV" venv --quiet --no-config --no-project --clear --managed-python --python 3.11 "$venv"
        "$UV" pip install --quiet --no-config --python "$venv/bin/python" \
          --requirement "$GITHUB_ACTION_PATH/requirements/$INSTALL.txt" "$GITHUB_ACTION_PATH"
        # Only `evals` joins the job's PATH, so the job keeps its own Python.
        mkdir -p "$venv/command"
        ln -sf "$venv/bin/evals" "$venv/command/evals"
        echo "$venv/command" >>"$GITHUB_PATH"

    - id: prepare
      name: Name the cache
      shell: bash
      env:
        COMMENT: ${{ inputs.comment }}
        SCOPE: ${{ inputs.suites }} ${{ inputs.suite }}
        PRIVATE: ${{ github.event.repository.private }}
      run: |
        if [[ $COMMENT != true && $COMMENT != false ]]; then
          echo "::error::The input 'comment' must be true or false."
          exit 2
        fi
        version=$(evals --version)
        echo "reports=$(mktemp -d "$RUNNER_TEMP/evals-XXXXXX")" >>"$GITHUB_OUTPUT"
        # A database that is already there needs no cache, and may hold more than gates.
        # In a public repository, anyone could read it from a pull request.
        if [[ $PRIVATE != false && -z ${EVALS_DATABASE_URL:-} && ! -e ${EVALS_HOME:-.evals}/evals.db ]]; then
          # With the week in its name, the cache starts afresh before it grows large.
          echo "cache=evals-$(date -u +%G-%V)-$(cksum <<<"$version $SCOPE" | tr ' ' -)-" >>"$GITHUB_OUTPUT"
        fi

    - if: steps.prepare.outputs.cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/evals-cache/evals.db
        key: ${{ steps.prepare.outputs.cache }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.prepare.outputs.cache }}

    # A change is held to the questions and thresholds that it drops, and a shallow checkout lacks those.
    - name: Fetch production's commit
      shell: bash
      env:
        APP_DIR: ${{ inputs.app-dir }}
        COMMIT: ${{ inputs.main-commit }}
        GIT_TERMINAL_PROMPT: '0'
      run: |
        in_app() { git -C "$APP_DIR" "$@" 2>/dev/null; }
        [[ -n $APP_DIR && $(in_app rev-parse --is-shallow-repository) == true ]] || exit 0
        has() { in_app cat-file -e "$1^{commit}"; }
        fetch() { in_app fetch --quiet --no-tags --depth=1 origin "$1"; }
        if [[ $COMMIT =~ ^[0-9a-fA-F]{7,64}$ ]] && { has "$COMMIT" || fetch "$COMMIT"; }; then exit 0; fi
        has origin/HEAD || fetch HEAD:refs/remotes/origin/HEAD ||
          echo "::warning::Production's commit cannot be fetched. Check out with 'fetch-depth: 0'."

    - name: Gate
      shell: bash
      env:
        INPUT_SUITES: ${{ inputs.suites }}
        INPUT_CANDIDATE: ${{ inputs.candidate }}
        INPUT_MAIN: ${{ inputs.main }}
        INPUT_MAIN_COMMIT: ${{ inputs.main-commit }}
        INPUT_WAIT: ${{ inputs.wait }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_FAIL_FAST: ${{ inputs.fail-fast }}
        INPUT_MAX_CALLS: ${{ inputs.max-calls }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_COMMIT: ${{ inputs.commit }}
        INPUT_APP_DIR: ${{ inputs.app-dir }}
        CACHE: ${{ steps.prepare.outputs.cache }}
        REPORTS: ${{ steps.prepare.outputs.reports }}
      run: |
        if [[ -n $CACHE && -f $RUNNER_TEMP/evals-cache/evals.db ]]; then
          home=${EVALS_HOME:-.evals}
          mkdir -p "$home"
          [[ -n $(ls -A "$home") ]] || echo '*' >"$home/.gitignore"
          mv "$RUNNER_TEMP/evals-cache/evals.db" "$home/evals.db"
        fi
        options=(--markdown="$REPORTS/summary.md" --junit="$REPORTS/junit.xml" --html="$REPORTS/report.html")
        option() { if [[ -n $2 ]]; then options+=("$1=$2"); fi; }
        option --candidate "$INPUT_CANDIDATE"
        option --main "$INPUT_MAIN"
        option --main-commit "$INPUT_MAIN_COMMIT"
        option --wait "$INPUT_WAIT"
        option --fail-on "$INPUT_FAIL_ON"
        option --max-calls "$INPUT_MAX_CALLS"
        option --max-cost "$INPUT_MAX_COST"
        case $INPUT_FAIL_FAST in
          true) options+=(--fail-fast) ;;
          false) ;;
          *) echo "::error::The input 'fail-fast' must be true or false." && exit 2 ;;
        esac
        option --suite "$INPUT_SUITE"
        option --commit "$INPUT_COMMIT"
        option --app-dir "$INPUT_APP_DIR"
        # With exec, cancelling the job cancels the gate.
        exec evals gate "${options[@]}" -- "$INPUT_SUITES"

    - id: summary
      name: Write the summary
      if: always() && steps.prepare.outputs.reports
      shell: bash
      env:
        REPORTS: ${{ steps.prepare.outputs.reports }}
      run: |
        verdict=error
        if [[ -s $REPORTS/junit.xml && -s $REPORTS/summary.md ]]; then
          verdict=$(sed -n 's/^ *<property name="verdict" value="\([a-z]*\)".*/\1/p' "$REPORTS/junit.xml")
        else
          echo "## ❗ ERROR: the gate did not run. The step's log says why." >"$REPORTS/summary.md"
        fi
        cat "$REPORTS/summary.md" >>"$GITHUB_STEP_SUMMARY"
        echo "verdict=$verdict" >>"$GITHUB_OUTPUT"

    - name: Comment on the pull request
      if: ${{ !cancelled() && inputs.comment != 'false' && steps.prepare.outputs.reports && github.event.pull_request.number }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        NUMBER: ${{ github.event.pull_request.number }}
        HEAD: ${{ github.event.pull_request.head.sha }}
        # The jobs of a matrix share a name, and one's pass must not replace another's fail.
        KEY: >-
          ${{ github.workflow }} ${{ github.job }} ${{ strategy.job-index }}
          ${{ inputs.suites }} ${{ inputs.suite }} ${{ inputs.app-dir }}
        REPORTS: ${{ steps.prepare.outputs.reports }}
      run: |
        # A fork's token may not write, and that must not change the verdict.
        evals comment "$REPORTS/summary.md" --repo="$GITHUB_REPOSITORY" --pull-request="$NUMBER" \
          --commit="$HEAD" --key="$KEY" ||
          echo "::warning::The comment was not written. Give the job the permission 'pull-requests: write'."

    # Anyone who can open a pull request can read a cache. So it gets a copy of the database without
    # production's questions, and never datasets/.
    - id: scrub
      name: Remove production questions from the cache
      if: ${{ !cancelled() && steps.prepare.outputs.cache }}
      shell: bash
      run: |
        home=${EVALS_HOME:-.evals} copy=$RUNNER_TEMP/evals-cache
        [[ -f $home/evals.db ]] || exit 0
        rm -rf "$copy"
        mkdir "$copy"
        cp "$home"/evals.db* "$copy"
        EVALS_HOME=$copy evals runs forget-personal
        echo "clean=true" >>"$GITHUB_OUTPUT"

    - if: ${{ !cancelled() && steps.scrub.outputs.clean }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/evals-cache/evals.db
        key: ${{ steps.prepare.outputs.cache }}${{ github.run_id }}-${{ github.run_attempt }}
