# This workflow has not been run. See docs/internals/testing.md.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: node:20-bookworm # Debian 12, whose packages .ci/programs names
      # Tests mount file systems and make namespaces, and something has to reap the daemons.
      options: --privileged --init --volume /dev:/dev
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/release builds an earlier commit
          persist-credentials: false
      - name: Install Python
        run: |
          apt-get update -qq
          apt-get install -y -qq python3-dev python3-pip python3-venv
          chown -R root: "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.13
      - name: Install the programs that tests use
        # The tests' own scripts use GNU's options of sed, stat and touch.
        run: |
          brew install bash coreutils direnv fish flock git-lfs gnu-sed neovim starship tig
          echo "$(brew --prefix coreutils)/libexec/gnubin" >> "$GITHUB_PATH"
          echo "$(brew --prefix gnu-sed)/libexec/gnubin" >> "$GITHUB_PATH"
          echo "GIT_CKPT_TEST_PYTHONS=$(command -v python3.10):$(command -v python3.13)" >> "$GITHUB_ENV"
      - name: Run the tests
        # With CI set, a skip would be a failure. Here tests skip what needs Linux, and the summary lists them.
        run: env -u CI tests/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Build the wheels for this architecture, and run the drill with each
        run: pipx run --python python3.13 'cibuildwheel~=4.3'
      - uses: actions/upload-artifact@v5
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error
