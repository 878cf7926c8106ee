#!/bin/sh
# The start of each of the package's scripts.
set -e

# In restart order. The daemon is first, since an older daemon drops records that it does not know.
UNITS='drmon-daemon.service drmon-scheduler-agent.service drmon-host-agent.service'
LOCAL_UNITS=/etc/systemd/system
PREFIX=/usr/lib/drmon
# The symlink by which an install from wheels names its virtual environment.
WHEEL_LINK=/opt/drmon

say() { echo "drmon: $*" >&2; }

systemd_runs() { [ -d /run/systemd/system ]; }

# Whether the unit $1 in /etc is an unchanged copy from an install from wheels.
is_wheel_copy() {
    for original in "$WHEEL_LINK"*/lib/python3.*/site-packages/drmon/share/systemd/"$1"; do
        if cmp -s "$original" "$LOCAL_UNITS/$1"; then return 0; fi
    done
    return 1
}

# The link may move only if /opt is local. Other machines that share /opt would follow the link to a
# package that they do not have.
wheel_link_can_move() {
    [ -L $WHEEL_LINK ] && [ -w /opt ] || return 1
    [ "$(stat -L -c %d /opt)" = "$(stat -L -c %d /usr)" ] || df --local /opt/ >/dev/null 2>&1
}
