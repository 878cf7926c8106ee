// The job list. The daemon searches, sorts and pages it, so the page holds only the rows on show.

import { h, patch } from "../dom.js";
import { midnight } from "../format.js";
import { choices, empty, note, offsetOf, pageLink, pager } from "../parts/blocks.js";
import { field } from "../parts/field.js";
import { HELD, jobTable, PAGE, WAITING } from "../parts/jobs.js";
import { href, hrefWith } from "../route.js";

const STATES = [
  [null, "All"],
  ["RUNNING", "Running"],
  [WAITING.join(), "Waiting"],
  [HELD.join(), "Held"],
  ["SUSPENDED", "Suspended"],
  ["DONE", "Done"],
  ["FAILED", "Failed"],
  ["UNDETERMINED", "Undetermined"],
];
/** Filters that only links set. */
const LINKED = { arrayJobId: "Array", machine: "Host", reservationId: "Reservation" };
const FIRST_PAGE = { offset: null, cursor: null };
const ONLY_ONE_SCOPE = { ...FIRST_PAGE, sort: null, descending: null, machine: null, reservationId: null, from: null, to: null };
const FILTERS = ["search", "state", "owner", "queue", "from", "to", ...Object.keys(LINKED)];

export function jobsView() {
  const input = (name, label, type) => field(name, label, { type, reset: FIRST_PAGE });
  const texts = [input("search", "Search id, name or owner", "search"), input("owner", "Owner"), input("queue", "Queue")];
  const [from, to] = [input("from", "Finished from", "date"), input("to", "Finished to", "date")];
  const dates = h("span.bar.dim", "Finished", from.node, "to", to.node);
  const [scope, states, results] = [h("div.bar"), h("div.bar"), h("div.data")];
  return {
    title: "Jobs",
    node: h(
      "section.card",
      h("div.head", h("h1", "Jobs"), scope),
      h("div.bar.spaced", texts.map(({ node }) => node), dates, states),
      results,
    ),
    // A search of the whole store is too costly to repeat as often as the rest.
    period: ({ params }) => (params.history ? 60_000 : null),

    load(get, { params }) {
      const { search, state, owner, queue, arrayJobId, history } = params;
      [...texts, from, to].forEach((each) => each.follow());
      dates.hidden = !history;
      patch(
        scope,
        note(history ? "Every job in the store, the newest first" : "Unfinished, or ended in the last 10 minutes"),
        choices("Scope", "history", history, [[null, "Present"], ["true", "History"]], ONLY_ONE_SCOPE),
      );
      patch(states, choices("State", "state", state, STATES, FIRST_PAGE), linkedFilters(params));
      const filter = { search, state, owner, queue, arrayJobId, limit: PAGE };
      if (history) {
        const range = { finishedAfter: midnight(params.from), finishedBefore: midnight(params.to, 1) };
        return get("jobs", { ...filter, ...range, cursor: params.cursor, tasks: false });
      }
      const { machine, reservationId, sort, descending } = params;
      return get("jobtable", { ...filter, machine, reservationId, sort, descending, offset: offsetOf(params) });
    },

    show(page, { params }) {
      const narrow = (filter) => hrefWith({ ...filter, ...FIRST_PAGE });
      const paging = params.history
        ? (params.cursor || page.next) && h("div.pager", pageLink("Newest", params.cursor && FIRST_PAGE), pageLink("Older", page.next && { cursor: page.next }))
        : page.total > 0 && pager(offsetOf(params), PAGE, page.total);
      const rows = page.items.length ? jobTable(page.items, params, { sortable: !params.history, narrow }) : nothing(page, params);
      patch(results, rows, paging);
    },
  };
}

const linkedFilters = (params) =>
  Object.entries(LINKED).map(([name, label]) =>
    params[name] && h("a.button", { href: hrefWith({ [name]: null, ...FIRST_PAGE }), title: "Remove this filter" }, `${label} ${params[name]} ×`));

function nothing(page, params) {
  if (page.total || page.next) return empty("No jobs are left on this page.");
  const history = !params.history && h("a", { href: hrefWith({ ...ONLY_ONE_SCOPE, history: "true" }) }, "Look in the history");
  if (!FILTERS.some((name) => params[name])) return empty(params.history ? "The store has no jobs." : "drmon knows of no present jobs.", history);
  return empty("No job matches.", h("a", { href: href("jobs", null, { history: params.history }) }, "Clear the filters"), history);
}
