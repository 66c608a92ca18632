# Makes `helm skeg` run the skeg on the PATH, with Helm's own --namespace and --kube-context.
name: skeg
version: 0.1.0
usage: Predict what a change would do to a cluster
description: Predict what a change would do to a cluster, as in `helm skeg check --chart CHART --release NAME`.
platformCommand:
  - command: skeg
