#!/bin/sh
# The start of each of the package's scripts.
set -e

# In the order of an upgrade: an older daemon drops records that it does not know.
UNITS='drmon-daemon.service drmon-scheduler-agent.service drmon-host-agent.service'
LOCAL_UNITS=/etc/systemd/system
PREFIX=/usr/lib/drmon
# Where an install from wheels has the link to its environment.
WHEEL_LINK=/opt/drmon

say() { echo "drmon: $*" >&2; }

systemd_runs() { [ -d /run/systemd/system ]; }

# Whether this unit in /etc is just what an install from wheels copied there.
is_wheel_copy() {
    for original in "$WHEEL_LINK"*/lib/python3.*/site-packages/drmon/share/systemd/"$1"; do
        if cmp -s "$original" "$LOCAL_UNITS/$1"; then return 0; fi
    done
    return 1
}

# Machines that share /opt would follow the link to a package that they do not have.
wheel_link_can_move() {
    [ -L $WHEEL_LINK ] && [ -w /opt ] || return 1
    [ "$(stat -L -c %d /opt)" = "$(stat -L -c %d /usr)" ] || df --local /opt/ >/dev/null 2>&1
}
