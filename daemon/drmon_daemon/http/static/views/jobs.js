// The job list. The daemon searches, sorts and pages it, so the page holds only the rows on show.

import { h, patch } from "../dom.js";
import { midnight, minute } from "../format.js";
import { jobsFile } from "../jobs/file.js";
import { choices, empty, note, offsetOf, pageLink, pager } from "../parts/blocks.js";
import { downloadButton } from "../parts/download.js";
import { field } from "../parts/field.js";
import { filterField, FILTERS, filtersOf } from "../parts/filters.js";
import { HELD, jobTable, PAGE, WAITING } from "../parts/jobs.js";
import { href, hrefWith, route } from "../route.js";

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
const FIRST_PAGE = { offset: null, cursor: null };
/** Ranges that only links set, in Unix seconds. */
const LINKED = [["Ran", "ranAfter", "ranBefore"], ["Finished", "finishedAfter", "finishedBefore"]];
const NO_RANGE = { from: null, to: null, ranAfter: null, ranBefore: null, finishedAfter: null, finishedBefore: null };
const ONLY_ONE_SCOPE = { ...FIRST_PAGE, ...NO_RANGE, sort: null, descending: null };
const NARROWING = ["search", "state", "arrayJobId", ...FILTERS.keys(), ...Object.keys(NO_RANGE)];
/** Seconds for which an ended job counts as present. */
const RECENT = 600;

function queryOf(params) {
  const { search, state, arrayJobId, ranAfter, ranBefore } = params;
  const filter = { search, state, arrayJobId, ...filtersOf(params) };
  if (!params.history) return filter;
  const finished = { finishedAfter: params.finishedAfter ?? midnight(params.from), finishedBefore: params.finishedBefore ?? midnight(params.to, 1) };
  return { ...filter, ...finished, ranAfter, ranBefore };
}

export function jobsView() {
  const search = field("search", "Search id, name or owner", { type: "search", reset: FIRST_PAGE });
  const filters = [...FILTERS, ["arrayJobId", "Array"]].map(([name, label]) => filterField(name, label, { reset: FIRST_PAGE }));
  const date = (name, label) => field(name, label, { type: "date", reset: FIRST_PAGE });
  const [from, to] = [date("from", "Finished from"), date("to", "Finished to")];
  const dates = h("span.bar.dim", "Finished", from.node, h("span.bar", "to", to.node));
  const download = downloadButton((get, say) => {
    const { params } = route();
    // The table's offsets shift as jobs come and go, while a cursor misses none.
    return jobsFile(get, { ...queryOf(params), endedWithin: params.history ? null : RECENT }, say);
  });
  const [scope, states, results] = [h("div.bar"), h("div.bar"), h("div.data")];
  return {
    title: "Jobs",
    node: h(
      "section.card",
      h("div.head", h("h1", "Jobs"), scope),
      h("div.filters", filters.map(({ node }) => node)),
      h("div.bar.spaced", search.node, dates, states, download),
      results,
    ),
    // A search of the whole store is too costly to repeat as often as the rest.
    period: ({ params }) => (params.history ? 60_000 : null),

    load(get, { params }) {
      const { state, history, sort, descending } = params;
      [search, ...filters, from, to].forEach((each) => each.follow());
      dates.hidden = !history || Boolean(params.finishedAfter || params.finishedBefore);
      patch(
        scope,
        note(history ? "Every job in the store, the newest first" : "Unfinished, or ended in the last 10 minutes"),
        choices("Scope", "history", history, [[null, "Present"], ["true", "History"]], ONLY_ONE_SCOPE),
      );
      patch(states, history && linkedRanges(params), choices("State", "state", state, STATES, FIRST_PAGE));
      const query = { ...queryOf(params), limit: PAGE };
      if (history) return get("jobs", { ...query, cursor: params.cursor, tasks: false });
      return get("jobtable", { ...query, sort, descending, offset: offsetOf(params) });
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

const linkedRanges = (params) =>
  LINKED.map(([label, after, before]) => {
    const text = [label, params[after] && ` from ${minute(params[after])}`, params[before] && ` to ${minute(params[before])}`, " ×"];
    const link = hrefWith({ [after]: null, [before]: null, ...FIRST_PAGE });
    return (params[after] || params[before]) && h("a.button.chip", { href: link, title: "Remove this filter" }, text);
  });

function nothing(page, params) {
  if (page.total || page.next) return empty("No jobs are left on this page.");
  const history = !params.history && h("a", { href: hrefWith({ ...ONLY_ONE_SCOPE, history: "true" }) }, "Look in the history");
  if (!NARROWING.some((name) => params[name])) return empty(params.history ? "The store has no jobs." : "drmon knows of no present jobs.", history);
  return empty("No job matches.", h("a", { href: href("jobs", null, { history: params.history }) }, "Clear the filters"), history);
}
