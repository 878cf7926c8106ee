// The page's views. A new one is a module in views/ and a line in each table that it belongs in.
//
// A view is made for each address, and kept while only the address's settings change. It has:
//   title, node     its name and its element; content in `.data` is dimmed or hidden when out of date
//   load(get, at)   reads the API; `at` is the route
//   show(data, at, status)
//   period(at)      optional: the least milliseconds between loads
// A view's data may have `time`: when the daemon made the data's oldest part.

import { clusterView } from "./views/cluster.js";
import { hostView } from "./views/host.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { reportView } from "./views/report.js";
import { reservationsView } from "./views/reservations.js";

export const TABS = [
  { view: "", label: "Cluster", key: "c", also: "hosts" },
  { view: "jobs", label: "Jobs", key: "j" },
  { view: "reservations", label: "Reservations", key: "r" },
  { view: "report", label: "Report", key: "p" },
];

const VIEWS = new Map([
  ["", clusterView],
  ["hosts/", hostView],
  ["jobs", jobsView],
  ["jobs/", jobView],
  ["report", reportView],
  ["reservations", reservationsView],
]);

export const viewAt = (at) => VIEWS.get(at.view + (at.name ? "/" : ""))?.(at);
