# Sourced from the root of the checkout. These may be called side by side, and again at no cost.
export tools="$PWD/.ci/tools"
mkdir -p "$tools"

# Usage: conda_package FOLDER SPEC..., npm_package FOLDER SPEC... Both install under $tools.
conda_package() (
    exec 9>"$tools/$1.lock"
    flock 9
    [ -d "$tools/$1/bin" ] || flock "$tools/conda.lock" \
        micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "${@:2}"
)
npm_package() {
    [ "$(cat "$tools/$1/installed" 2>/dev/null)" != "${*:2}" ] || return 0
    mkdir -p "$tools/$1"
    local install=(npm install --loglevel=error --ignore-scripts --no-save --prefix "$tools/$1" "${@:2}")
    "${install[@]}" || "${install[@]}"  # A download fails now and then.
    echo "${*:2}" >"$tools/$1/installed"
}

# Usage: new_venv PYTHON FOLDER SPEC... Most modules are never imported, so none is compiled ahead.
new_venv() {
    "$1" -m venv "$2"
    "$2/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:3}"
}

# Usage: debian_package NAME
debian_package() (
    exec 9>"$tools/apt.lock"
    flock 9
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
)
