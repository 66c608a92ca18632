# shellcheck shell=bash
# Functions that write a small repository for Flux or Argo CD. Each prints one manifest, and takes more fields for it.

top=$PWD
URL=https://example.com/shop/fleet

# Starts a repository in the folder new, with the cluster's manifests in c.
repository() {
    cd "$top" || return
    rm -rf old new
    mkdir -p new/{c,app}
    cd new || return
    git init -q
    git remote add origin $URL
}
# Keeps the repository as it is now, as the base.
commit() { cp -a . ../old; }
# Prints the plan, the findings' first lines, and whatever else matches the argument.
plan() {
    local base=()
    [[ ! -d ../old ]] || base=(--base ../old/c)
    { "$SKEG" check --offline -R -f c "${base[@]}" "${@:2}" 2>&1 || true; } |
        grep -E "^(created|changed|deleted|replaced|error|warning|skeg:)${1:+|$1}" || echo nothing
}
object() { printf '%s\n' --- "{apiVersion: $1, kind: $2, metadata: {$3}, ${4-}}"; }
source_ref='sourceRef: {kind: GitRepository, name: flux-system}'
kustomization() { object kustomize.toolkit.fluxcd.io/v1 Kustomization "name: $1" "spec: {prune: true, path: $2, $source_ref, ${3-}}"; }
release() { object helm.toolkit.fluxcd.io/v2 HelmRelease "name: $1" "spec: {chart: {spec: {chart: ./chart, $source_ref}}, ${2-}}"; }
application() {
    object argoproj.io/v1alpha1 Application "name: $1" "spec: {destination: {name: in-cluster, namespace: web},
  source: {repoURL: '$URL', $2}, syncPolicy: {automated: {prune: true}, ${3-}}}"
}
config_map() { object v1 ConfigMap "name: '$1', namespace: default, annotations: {${3-}}" "data: {${2-}}"; }
secret() { object v1 Secret "name: $1, namespace: default" "stringData: {$2}"; }
job() {
    object batch/v1 Job "name: task, namespace: default, annotations: {${2-}}" \
        "spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: '$1'}], ${3-}}}}"
}
# Writes a chart whose ConfigMap is named as the release, and has the value v.
chart() {
    mkdir -p chart/templates
    printf 'apiVersion: v2\nname: chart\nversion: 1.0.0\n' >chart/Chart.yaml
    config_map '{{ .Release.Name }}' 'v: {{ .Values.v | default "none" | quote }} ' >chart/templates/map.yaml
}
