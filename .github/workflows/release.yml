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
        # The oldest Ubuntu, so that the binaries need no new glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && cargo +stable build --locked --release
      - run: |
          mkdir out
          tar -czf "out/selvedge-$GITHUB_REF_NAME-$(uname -s)-$(uname -m).tar.gz" LICENSE -C target/release selvedge
      - if: runner.os == 'Linux'
        run: scripts/package out target/release/selvedge
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: out

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum selvedge* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag selvedge* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
