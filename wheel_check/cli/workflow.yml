# Pull requests and the nightly run the same jobs. Only `upload` differs, and only it holds credentials.
name: wheels

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

env:
  # What `pip install` takes: a git URL or a path.
  WHEEL_CHECK: ${{ vars.WHEEL_CHECK_SOURCE }}

defaults:
  run:
    working-directory: .

jobs:
  build:
    # Set the variable WHEEL_CHECK_LABELLED_ONLY to skip pull requests without the label.
    if: >-
      github.event_name == 'schedule' || !vars.WHEEL_CHECK_LABELLED_ONLY ||
      contains(github.event.pull_request.labels.*.name, 'test_wheel_nightly')
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        variant: [default]
    env:
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v5
        with: { fetch-depth: 0, submodules: recursive, persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: actions/cache@v4
        with:
          path: ~/.cache/wheel-check
          key: wheel-check-build-${{ matrix.variant }}-${{ github.run_id }}
          restore-keys: wheel-check-build-${{ matrix.variant }}-
      - name: Install
        run: |
          python -m pip install "${WHEEL_CHECK:?set the variable WHEEL_CHECK_SOURCE to a git URL of wheel-check}"
          command -v ccache || { sudo apt-get update && sudo apt-get install -y ccache; }
      - name: Build, repair and audit
        run: |
          for stage in build repair audit; do
            wheel-check "$stage" --variant "$VARIANT" --out "$RUNNER_TEMP/run"
          done
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: built-${{ matrix.variant }}
          path: ${{ runner.temp }}/run

  test:
    needs: build
    # Set the variable WHEEL_CHECK_TEST_RUNNER to the label of your GPU runners.
    runs-on: ${{ vars.WHEEL_CHECK_TEST_RUNNER || 'ubuntu-latest' }}
    strategy:
      fail-fast: false
      matrix:
        variant: [default]
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}/2
    steps:
      - uses: actions/checkout@v5
        with: { submodules: recursive, persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: actions/download-artifact@v5
        with:
          name: built-${{ matrix.variant }}
          path: ${{ runner.temp }}/run
      - name: Install
        run: python -m pip install "$WHEEL_CHECK"
      - name: Smoke, test and rehearse the upload
        run: |
          wheel-check smoke --out "$RUNNER_TEMP/run"
          wheel-check test --out "$RUNNER_TEMP/run" --shard "$SHARD"
          wheel-check publish --out "$RUNNER_TEMP/run"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tested-${{ matrix.variant }}-${{ matrix.shard }}
          path: ${{ runner.temp }}/run

  merge:
    needs: test
    if: ${{ !cancelled() && needs.test.result != 'skipped' }}
    runs-on: ubuntu-latest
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
        run: wheel-check report "$RUNNER_TEMP"/runs/* --out "$RUNNER_TEMP/merged"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ runner.temp }}/merged

  upload:
    needs: [test, merge]
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    environment: nightly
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
        run: python -m pip install "$WHEEL_CHECK"
      - name: Upload
        env:
          TWINE_USERNAME: ${{ secrets.TWINE_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.TWINE_PASSWORD }}
        run: wheel-check upload "$RUNNER_TEMP"/runs/*
