name: CI

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The samples are kept outside the repository, so that stage is left out.
  stages:
    strategy:
      fail-fast: false
      matrix:
        stages: [fast, scripts dependencies kernels units, simulation, package guides, live]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # The live stage starts a kubelet and Slurm.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup component add clippy rustfmt
      - run: apt-get -qq update && apt-get -qq install python3-venv procps
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run ${{ matrix.stages }}
