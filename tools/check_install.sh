#!/usr/bin/env bash
# Install the last commit from a wheel and from a git URL, each into a clean, read-only
# environment, and run smoke_check.py there: once with a writable home, once without.
# Usage: check_install.sh PYTHON MYPY
set -euo pipefail
python=$1 mypy=$(realpath "$2")
repository=$(git rev-parse --show-toplevel)

temp_directory=$(mktemp -d)
trap 'chmod -R u+w "$temp_directory"; rm -rf "$temp_directory"' EXIT
chmod 755 "$temp_directory"
cd "$temp_directory"

# Root can write anywhere, so run the script as nobody, who must be able to run PYTHON.
user=()
if [ "$(id -u)" = 0 ]; then
    user=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

git clone --quiet "$repository" source
"$python" -m venv builder
builder/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source
cp source/tools/smoke_check.py .
rm -rf source builder

check_installation() {
    local name=$1 requirement=$2 home_mode=$3 home=$temp_directory/$1-home
    echo "== From $name, in a home with mode $home_mode"
    "$python" -m venv "$name"
    "$name/bin/pip" install --quiet "$requirement"
    chmod -R a-w "$name"
    mkdir -m "$home_mode" "$home"
    "${user[@]}" env -i HOME="$home" PATH=/usr/bin:/bin "$name/bin/python" smoke_check.py
}

check_installation wheel wheels/*.whl 777
find wheel-home -name '*.nbi' -print -quit | grep -q .  # numba cached its code there.
"$mypy" --strict --python-executable wheel/bin/python smoke_check.py
check_installation git "git+file://$repository" 555
echo "Both installs work."
