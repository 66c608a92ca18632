#!/usr/bin/env bash
# Runs an envtest suite once to write a report of its roles, and again with only those.
set -euo pipefail
export USE_EXISTING_CLUSTER=true PATH=$CLIENTS:$PATH
as_envtest=(--api-only --disable-admission-plugins=ServiceAccount)
"$SKEG" run "${as_envtest[@]}" --rbac-report "$FOLDER/roles.yaml" -- "$@" >/dev/null

# shellcheck disable=SC2016 # The inner shell expands these.
"$SKEG" run "${as_envtest[@]}" -- bash -ec '
  kubectl apply -f "$FOLDER/roles.yaml"
  kubectl create clusterrolebinding operator --clusterrole operator --serviceaccount default:operator
  kubectl create serviceaccount operator
  kubectl config set-credentials operator --token "$(kubectl create token operator)"
  kubectl config set-context --current --user operator
  [[ $(kubectl auth can-i list secrets) == no ]]
  exec "$@"' bash "$@"
