// Names the holder of a reservation.

/** A Slurm reservation has no owner, only a list of the admitted and, after a minus sign, the excluded. */
export function holderOf(info) {
  const acls = [["", info.usersACL], ["group ", info.groupsACL], ["account ", info.accountsACL]];
  const [named, barred] = [[], []];
  for (const [kind, names] of acls) {
    for (const name of names ?? []) {
      if (name.startsWith("-")) barred.push(`not ${kind}${name.slice(1)}`);
      else named.push(`${kind}${name}`);
    }
  }
  if (barred.length && !named.length) named.push("anyone");
  return info.owner ?? (named.length ? `for ${[...named, ...barred].join(", ")}` : null);
}
