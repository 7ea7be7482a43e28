# Pull requests, nightlies and releases run the same jobs. Only `upload` can publish, and `verify` follows it.
# The cells and their runners come from the configuration of wheel-check: see [matrix] and [ci].
name: wheel-check

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      upload: { description: Upload the wheels, type: boolean, default: false }

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }} # an upload is never cancelled

permissions:
  contents: read

env:
  # What `pip install` takes for wheel-check. It stands here because pull requests from forks get no variables.
  WHEEL_CHECK: ""
  PROJECT: "."
  # Shorter than the jobs' own limit, so that a run that hangs still writes its reports.
  TIME_LIMIT: 330m

defaults:
  run:
    shell: bash
    working-directory: "."

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      builds: ${{ steps.cells.outputs.builds }}
      tests: ${{ steps.cells.outputs.tests }}
      verifies: ${{ steps.cells.outputs.verifies }}
      channel: ${{ steps.cells.outputs.channel }}
      time: ${{ steps.cells.outputs.time }} # for {run_time}, so that all cells get one version
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - name: Install
        run: python -m pip install "${WHEEL_CHECK:?set WHEEL_CHECK in this workflow to a git URL of wheel-check}"
      - name: List the cells
        id: cells
        # Cells that differ only in their Python are built in one job, so that an abi3 or pure wheel is built once.
        # With build.image, wheel-check starts the container itself, and the image has the cells' Pythons.
        run: |
          channel=nightly
          if [[ $GITHUB_REF_TYPE == tag ]]; then
            channel=stable
            if [[ ${GITHUB_REF_NAME,,} =~ [0-9][-._]?rc([^a-z]|$) ]]; then channel=rc; fi
          fi
          printf 'channel=%s\ntime=%s\n' "$channel" "$(date -u +%Y%m%d%H%M%S)" >> "$GITHUB_OUTPUT"
          cells=$(wheel-check matrix --json --channel "$channel")
          builds=$(jq -c 'group_by(.build) | map({
            name: .[0].build,
            runner: .[0]["build-runner"],
            cells: map("--cell=" + .name) | join(" "),
            pythons: (map(select(.["build-image"] == "") | .python // empty) + ["3.12"]) | join("\n")
          })' <<< "$cells")
          tests=$(jq -c 'map({name, build, runner, shards, python: (.python // "3.12"), shard: range(1; .shards + 1)})' <<< "$cells")
          verifies=$(jq -c 'map(select(.verify) | {name, runner, python: (.python // "3.12")})' <<< "$cells")
          printf 'builds=%s\ntests=%s\nverifies=%s\n' "$builds" "$tests" "$verifies" >> "$GITHUB_OUTPUT"

  build:
    name: build ${{ matrix.name }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.builds) }}
    env:
      CELLS: ${{ matrix.cells }}
      CHANNEL: ${{ needs.plan.outputs.channel }}
      WHEEL_CHECK_RUN_TIME: ${{ needs.plan.outputs.time }}
      CCACHE_MAXSIZE: 500M
    steps:
      - uses: actions/checkout@v5
        with: { fetch-depth: 0, submodules: recursive, lfs: false, persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "${{ matrix.pythons }}" }
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/wheel-check/ccache
          key: ccache-${{ matrix.name }}-${{ github.run_id }}
          restore-keys: ccache-${{ matrix.name }}-
      - uses: actions/cache/restore@v4 # the last good nightly's report, whose durations balance the shards
        with:
          path: .git/last-nightly # git does not list it there as a change to the source
          key: durations-${{ github.run_id }}
          restore-keys: durations-
      - name: Install
        run: |
          python -m pip install "$WHEEL_CHECK"
          command -v ccache || { sudo -n apt-get update && sudo -n apt-get install -y ccache; } || echo "Building without ccache."
      - name: Build, repair and audit
        run: |
          read -ra cells <<< "$CELLS"
          WHEEL_CHECK_DURATIONS=$(git rev-parse --absolute-git-dir)/last-nightly
          export WHEEL_CHECK_DURATIONS
          timeout "$TIME_LIMIT" nox -s wheel_build wheel_repair wheel_audit -- "${cells[@]}" --channel "$CHANNEL"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: built-${{ matrix.name }}
          path: ${{ env.PROJECT }}/.wheel-check
          include-hidden-files: true
          overwrite: true # for a job that is run again
      - uses: actions/cache/save@v4
        if: github.event_name == 'schedule'
        with:
          path: ~/.cache/wheel-check/ccache
          key: ccache-${{ matrix.name }}-${{ github.run_id }}

  test:
    name: test ${{ matrix.name }} ${{ matrix.shard }}/${{ matrix.shards }}
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' }} # one failed build does not stop the other cells
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.tests) }}
    env:
      CELL: ${{ matrix.name }}
      SHARD: ${{ matrix.shard }}/${{ matrix.shards }}
    steps:
      - uses: actions/checkout@v5
        with: { submodules: recursive, lfs: false, persist-credentials: false }
      - uses: actions/setup-python@v6
        with:
          python-version: |
            ${{ matrix.python }}
            3.12
      - uses: actions/download-artifact@v5
        with:
          name: built-${{ matrix.build }}
          path: ${{ env.PROJECT }}/.wheel-check
      - name: Install
        run: python -m pip install "$WHEEL_CHECK"
      - name: Smoke, test and rehearse the upload
        run: timeout "$TIME_LIMIT" nox -x -s wheel_smoke wheel_test wheel_publish -- --cell "$CELL" --shard "$SHARD"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tested-${{ matrix.name }}-${{ matrix.shard }}
          path: ${{ env.PROJECT }}/.wheel-check/${{ matrix.name }}
          include-hidden-files: true
          overwrite: true

  merge:
    needs: [plan, test]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: actions/download-artifact@v5
        with:
          pattern: tested-*
          path: ${{ runner.temp }}/runs
      - name: Install
        run: python -m pip install "$WHEEL_CHECK"
      - name: Merge
        run: wheel-check report "$RUNNER_TEMP/runs" --out "$RUNNER_TEMP/merged"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ runner.temp }}/merged
          overwrite: true
      - name: Keep the durations
        run: install -D "$RUNNER_TEMP/merged/report.json" "$(git rev-parse --absolute-git-dir)/last-nightly/report.json"
      - uses: actions/cache/save@v4
        if: github.event_name == 'schedule'
        with:
          path: .git/last-nightly
          key: durations-${{ github.run_id }}

  upload:
    needs: [plan, build, test, merge]
    if: github.event_name == 'schedule' || github.event_name == 'push' || inputs.upload
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: ${{ needs.plan.outputs.channel }}
    permissions:
      contents: read
      id-token: write # for trusted publishing, which twine uses when there is no password
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: actions/download-artifact@v5
        with:
          pattern: tested-*
          path: ${{ runner.temp }}/runs
      - name: Install
        run: python -m pip install "$WHEEL_CHECK" boto3 # for an s3:// static index
      - name: Upload
        env:
          CHANNEL: ${{ needs.plan.outputs.channel }}
          TWINE_USERNAME: ${{ secrets.TWINE_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.TWINE_PASSWORD }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: nox -s wheel_upload -- "$RUNNER_TEMP/runs" --cell '*' --channel "$CHANNEL"
      - uses: actions/upload-artifact@v4
        with:
          name: uploaded # the records now say what was sent, or that there was nothing new
          path: ${{ runner.temp }}/runs/**/report.json
          overwrite: true

  verify:
    name: verify ${{ matrix.name }}
    needs: [plan, upload]
    if: needs.plan.outputs.verifies != '[]'
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.verifies) }}
    steps:
      - uses: actions/checkout@v5
        with: { submodules: recursive, lfs: false, persist-credentials: false }
      - uses: actions/setup-python@v6
        with:
          python-version: |
            ${{ matrix.python }}
            3.12
      - uses: actions/download-artifact@v5
        with:
          name: tested-${{ matrix.name }}-1
          path: ${{ runner.temp }}/tested
      - uses: actions/download-artifact@v5
        with:
          name: uploaded
          path: ${{ runner.temp }}/uploaded
      - name: Install
        run: python -m pip install "$WHEEL_CHECK" boto3
      - name: Install what was published, and smoke-test it
        env:
          CELL: ${{ matrix.name }}
          # Only for a private index. This job runs the wheel's code, so give it an account that can only read.
          TWINE_USERNAME: ${{ secrets.INDEX_READER_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_READER_PASSWORD }}
          AWS_ACCESS_KEY_ID: ${{ secrets.INDEX_READER_AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.INDEX_READER_AWS_SECRET_ACCESS_KEY }}
        run: nox -s wheel_verify -- "$RUNNER_TEMP/tested" "$RUNNER_TEMP/uploaded" --cell "$CELL"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: verified-${{ matrix.name }}
          path: ${{ env.PROJECT }}/.wheel-check/verify
          include-hidden-files: true
          overwrite: true
