# Tests every change. A tag such as v0.2.0 also publishes the image, the chart and the wheel.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # A test upgrades from an earlier release.
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-go@v7
        with:
          go-version-file: sandbox/regang_sandbox/argo_build/go.mod
          cache: false
      - name: Keep Argo and Kueue, which take minutes to build
        uses: actions/cache@v6
        with:
          path: |
            ${{ runner.temp }}/cache/regang/argo-*
            ${{ runner.temp }}/cache/regang/kueue-*
          key: built-${{ hashFiles('sandbox/regang_sandbox/*_build/go.sum') }}
      - name: Run everything
        run: sudo env "PATH=$PATH" "XDG_CACHE_HOME=$RUNNER_TEMP/cache" .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    environment: release
    permissions:
      contents: write # the release's page
      packages: write # the image and the chart
      id-token: write # PyPI's trusted publishing
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: azure/setup-helm@v5
      - run: pip install hatchling pyyaml
      - name: Build the wheel and the chart
        id: build
        run: |
          registry="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
          python hack/release.py "$GITHUB_REF_NAME" "$registry/regang" dist
          echo "registry=$registry" >>"$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - name: Publish the image
        uses: docker/build-push-action@v7
        with:
          context: .
          # Probes run this image on GPU nodes, some of which are Arm.
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ steps.build.outputs.registry }}/regang:${{ steps.build.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Publish the chart
        env:
          REGISTRY: ${{ steps.build.outputs.registry }}
        run: helm push dist/chart/*.tgz "oci://$REGISTRY/charts"
      # After the other two, since PyPI never takes one version twice.
      - name: Publish the wheel
        uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: dist/wheel
      - name: Publish the release's page
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*/*
