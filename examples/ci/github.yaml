# A workflow for .github/workflows. It compares a pull request with its base, without a cluster.
# The runner needs skeg, kubectl and helm on its PATH.
name: Plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
  security-events: write
jobs:
  plan:
    runs-on: self-hosted
    env:
      CLUSTER: clusters/staging
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base
      - name: Make the plan
        run: |
          for format in markdown sarif; do
            skeg check --offline -R -f "$CLUSTER" --base ".base/$CLUSTER" --diff --fail-on never -o "$format" >"plan.$format"
          done
      - name: Comment on the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file plan.markdown --edit-last --create-if-none
      - uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: plan.sarif
      - name: Fail on errors
        run: skeg check --offline -R -f "$CLUSTER" --base ".base/$CLUSTER" --fail-on error
