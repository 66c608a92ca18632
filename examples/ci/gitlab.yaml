# A job for .gitlab-ci.yml. It compares a merge request with its base, without a cluster.
# The runner needs skeg, kubectl and helm on its PATH.
plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    CLUSTER: clusters/staging
    GIT_DEPTH: "0"
  script:
    - git worktree add --detach .base "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - skeg check --offline -R -f "$CLUSTER" --base ".base/$CLUSTER" --diff --fail-on error -o markdown >plan.md
  artifacts:
    when: always
    expose_as: Plan
    paths: [plan.md]
