#!/usr/bin/env bash
# Installs a program that the project needs into bin/.
#
#   hack/install.sh servers | node | kubernetes-VERSION | golangci-lint | helm | promtool | prometheus | alertmanager
#
# Each comes from conda-forge where micromamba is on the PATH, and else from its makers' downloads,
# checked against their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

KUBERNETES=1.34.3
CONDA_ETCD=3.4.16
ETCD=3.6.5
GOLANGCI_LINT=2.12.2
PROMETHEUS=3.5.0
ALERTMANAGER=0.28.1
HELM=4.2.0

KUBERNETES_URL=${KUBERNETES_URL:-https://dl.k8s.io/release}
GITHUB_URL=${GITHUB_URL:-https://github.com}
HELM_URL=${HELM_URL:-https://get.helm.sh}
BIN=${BIN:-$PWD/bin}
os=$(go env GOHOSTOS)
arch=$(go env GOHOSTARCH)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "error: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# conda ENVIRONMENT "PROGRAM..." PACKAGE...
conda() {
  local name=$1 prefix=$BIN/conda/$1 programs=$2
  shift 2
  echo "Installing $* from conda-forge"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
  for program in $programs; do
    [ -x "$prefix/bin/$program" ] || fail "conda-forge's packages have no $program"
    ln -sf "conda/$name/bin/$program" "$BIN/$program"
  done
}

# download URL CHECKSUM_URL leaves the file in $work. The checksums are one bare sum, or a list.
download() {
  local file=${1##*/} want got
  echo "Downloading $file"
  curl --fail --silent --show-error --location --retry 3 --output "$work/$file" "$1"
  want=$(curl --fail --silent --show-error --location --retry 3 "$2" | awk -v f="$file" 'NF == 1 || $2 == f { print $1; exit }')
  got=$(if has sha256sum; then sha256sum "$work/$file"; else shasum -a 256 "$work/$file"; fi | cut -d' ' -f1)
  [ "$got" = "$want" ] || fail "$file has checksum $got, not ${want:-the one published}"
}

# release REPOSITORY VERSION ARCHIVE CHECKSUMS PROGRAM
release() {
  local base=$GITHUB_URL/$1/releases/download/v$2
  download "$base/$3.tar.gz" "$base/$4"
  tar -xzf "$work/$3.tar.gz" -C "$work" "$3/$5"
  install "$work/$3/$5" "$BIN/$5"
}

servers() {
  if has micromamba; then
    conda servers "etcd kubectl kube-controller-manager kube-apiserver" \
      "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" "etcd=$CONDA_ETCD"
    return
  fi
  [ "$os" = linux ] || fail "Kubernetes publishes its servers for Linux only: install micromamba, or set KUBEBUILDER_ASSETS"
  release etcd-io/etcd "$ETCD" "etcd-v$ETCD-linux-$arch" SHA256SUMS etcd
  kubernetes kubectl kube-controller-manager kube-apiserver
}

kubernetes() {
  for program in "$@"; do
    url=$KUBERNETES_URL/v$KUBERNETES/bin/linux/$arch/$program
    download "$url" "$url.sha256"
    install "$work/$program" "$BIN/$program"
  done
}

# node is what runs real Pods. Debian's packages are unpacked into bin/node, and not installed.
node() {
  has apt-get || fail "real Pods need containerd, runc, the CNI plugins, nftables and a static busybox, which are taken from Debian's packages: run this on Debian 12"
  debian "$BIN/node" containerd runc libseccomp2 containernetworking-plugins busybox-static \
    nftables libnftables1 libnftnl11 libmnl0 libxtables12 libjansson4 libgmp10 libedit2 libbsd0 libmd0 ||
    fail "Debian's packages could not be unpacked"
  if has micromamba; then
    conda node "kube-scheduler kube-proxy kubelet" "kubernetes-server=$KUBERNETES" "kubernetes-node=$KUBERNETES"
  else
    kubernetes kube-scheduler kube-proxy kubelet
  fi
}

# minor VERSION installs the programs of another Kubernetes into bin/kubernetes-VERSION.
minor() {
  local programs=(kube-apiserver kube-controller-manager kube-scheduler kubelet) into=$BIN/kubernetes-$1
  if has micromamba; then
    conda "kubernetes-$1" "" "kubernetes-server=$1"
    ln -sfn "conda/kubernetes-$1/bin" "$into"
  else
    mkdir "$work/minor"
    BIN=$work/minor KUBERNETES=$1 kubernetes "${programs[@]}"
    mv "$work/minor" "$into"
  fi
}

helm_() {
  if has micromamba; then
    conda helm helm "kubernetes-helm=$HELM"
  else
    download "$HELM_URL/helm-v$HELM-$os-$arch.tar.gz" "$HELM_URL/helm-v$HELM-$os-$arch.tar.gz.sha256sum"
    tar -xzf "$work/helm-v$HELM-$os-$arch.tar.gz" -C "$work"
    install "$work/$os-$arch/helm" "$BIN/helm"
  fi
}

golangci_lint() {
  if has micromamba; then
    conda lint golangci-lint "golangci-lint=$GOLANGCI_LINT"
  else
    release golangci/golangci-lint "$GOLANGCI_LINT" "golangci-lint-$GOLANGCI_LINT-$os-$arch" \
      "golangci-lint-$GOLANGCI_LINT-checksums.txt" golangci-lint
  fi
}

# conda-forge's prometheus has no promtool. Debian's has, and is unpacked without being installed.
promtool_() {
  local found
  found=$(PATH=${PATH#"$BIN":} command -v promtool || true)
  if [ -n "$found" ]; then
    ln -sf "$found" "$BIN/promtool"
  elif has apt-get && { debian "$work/deb" promtool 2>/dev/null || debian "$work/deb" prometheus; } && [ -x "$work/deb/usr/bin/promtool" ]; then
    install "$work/deb/usr/bin/promtool" "$BIN/promtool"
  else
    release prometheus/prometheus "$PROMETHEUS" "prometheus-$PROMETHEUS.$os-$arch" sha256sums.txt promtool
  fi
}

prometheus_() {
  if has apt-get && debian "$work/deb" prometheus; then
    install "$work/deb/usr/bin/prometheus" "$BIN/prometheus"
  else
    release prometheus/prometheus "$PROMETHEUS" "prometheus-$PROMETHEUS.$os-$arch" sha256sums.txt prometheus
  fi
}

# debian DIRECTORY PACKAGE...
debian() {
  local into=$1 apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  shift
  echo "Unpacking $1 from the distribution's packages"
  mkdir -p "$work/lists/partial" "$work/cache"
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download "$@") || return
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$into" || return; done
}

mkdir -p "$BIN"
case "${1:-}" in
servers) servers ;;
node) node ;;
kubernetes-*) minor "${1#kubernetes-}" ;;
golangci-lint) golangci_lint ;;
helm) helm_ ;;
promtool) promtool_ ;;
prometheus) prometheus_ ;;
# Debian's starts only with its templates in /usr/share.
alertmanager) GOBIN=$BIN go install "github.com/prometheus/alertmanager/cmd/alertmanager@v$ALERTMANAGER" ;;
*) fail "usage: $0 servers | node | kubernetes-VERSION | golangci-lint | helm | promtool | prometheus | alertmanager" ;;
esac
