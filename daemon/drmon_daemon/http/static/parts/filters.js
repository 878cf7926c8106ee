// The filters that the job list and the report share. The address and the API name them alike.

import { h } from "../dom.js";
import { say } from "../wording.js";
import { field } from "./field.js";

export const FILTERS = new Map([
  ["owner", "Owner"],
  ["account", "Account"],
  ["project", "Project"],
  ["qos", "QOS"],
  ["queue", "Queue"],
  ["machine", "Host"],
  ["name", "Job name"],
  ["reservationId", "Reservation"],
]);

/** Those of the address's settings that are filters. */
export const filtersOf = (params) => Object.fromEntries([...FILTERS.keys()].filter((name) => params[name]).map((name) => [name, params[name]]));

/** A field whose label stays in sight once it is filled. */
export function filterField(name, label, options) {
  const { node, follow } = field(name, say(label), options);
  node.placeholder = "any";
  return { node: h("label.filter", h("span", say(label)), node), follow };
}
