# Builds each platform's archive and packages on that platform, and tests them there. For a tag, it
# then drafts a release with all of them.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/setup-go@v5
        with:
          go-version-file: packages/go/go.mod
          cache: false
      - uses: azure/setup-kubectl@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET" --component llvm-tools
      - if: runner.os == 'Linux'
        run: pip install --requirement packaging/zig-requirements.txt
      - run: cargo xtask dist --target "$TARGET" --packages ${{ runner.os == 'Linux' && '--profile-guided' || '' }}
      - name: Test the archive
        run: packaging/test-archive "target/dist/$TARGET"/skeg-*.tar.gz
      - name: Test the packages
        run: packages/test "target/dist/$TARGET"
      - name: Gather the files
        run: |
          mkdir release
          mv "target/dist/$TARGET"/skeg-*.tar.gz* release
          tar -czf "release/packages-$TARGET.tar.gz" -C target/dist "$TARGET"
          cd release
          sha256sum "packages-$TARGET.tar.gz" >"packages-$TARGET.tar.gz.sha256"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: release
  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" release/* --draft --verify-tag --notes "See CHANGELOG.md."
