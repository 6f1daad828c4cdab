# docs/install.md lists the variables, the secret and the environment that this needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: x86_64, runner: ubuntu-24.04}
          - {architecture: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    env:
      AWS_EC2_METADATA_DISABLED: "true"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: The repository names a registry
        run: test -n "$REGISTRY"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: The tag is the version of the program and of the chart
        run: |
          test "v$(cargo pkgid wattchdog | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
          grep -Fx "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - run: sudo apt-get -qq update && sudo apt-get -qq install buildah podman python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: cargo install --locked cargo-deny@0.19.0 && cargo deny --locked check
      - run: cargo test --locked
      - name: The decisions hold when they are built for speed, too
        run: cargo test --locked --profile soak -p wattchdog-sim --test gate --test scenarios
      # The release builds need the disk.
      - run: cargo clean
      - run: .ci/release
      - name: Build the image around the packages' binary, and run it
        run: |
          dpkg-deb --extract dist/*.deb "$RUNNER_TEMP/deb"
          deploy/package/image "$RUNNER_TEMP/deb/usr/bin/wattchdog" wattchdog \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}"
          podman run --rm --pull never --network none wattchdog demo --json >/dev/null
          buildah push wattchdog "oci-archive:dist/image-$(uname -m).oci"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          if-no-files-found: error
          path: |
            dist/*.whl
            dist/*.tar.gz
            dist/*.deb
            dist/*.oci

  image-and-chart:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: azure/setup-helm@v4
      - run: sudo apt-get -qq update && sudo apt-get -qq install buildah
      - run: |
          buildah login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          deploy/package/publish "$REGISTRY" dist/image-{x86_64,aarch64}.oci
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          # The workflow's own token is for GitHub's registry, and goes to no registry that has a user of its own.
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ vars.REGISTRY_USER == '' && github.token || secrets.REGISTRY_PASSWORD }}

  # After the image, since PyPI never takes a version twice.
  wheels:
    needs: image-and-chart
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      # For PyPI's trusted publishing.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: mkdir wheels && mv -- *.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.whl *.tar.gz *.deb >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*.whl ./*.tar.gz ./*.deb SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
