# shellcheck shell=bash
# For the scripts that keep other projects' programs in the user's cache.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/verbena

# from_conda_forge FOLDER FILE PACKAGE...: installs the packages into that folder of the cache, unless its file is there.
from_conda_forge() {
    [[ ! -e $cache/$1/$2 ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "${0##*/}: this needs ${*:3} from conda-forge; install micromamba, put it in PATH and run again" >&2
        return 1
    fi
    micromamba create -qy -p "$cache/$1" --override-channels -c conda-forge "${@:3}" || true
    [[ -e $cache/$1/$2 ]] || { echo "${0##*/}: micromamba has not put $2 of ${*:3} into $cache/$1" >&2; return 1; }
}

need_fmt() { from_conda_forge "fmt$1" include/fmt/core.h --no-deps "fmt=$1"; }
