// The job list. The daemon searches, sorts and pages it, so the page holds only the rows on show.

import { h, patch } from "../dom.js";
import { midnight, minute, plural } from "../format.js";
import { jobsFile } from "../jobs/file.js";
import { choices, empty, note, offsetOf, pageLink, pager } from "../parts/blocks.js";
import { dayStart, instantOf } from "../parts/dates.js";
import { downloadButton } from "../parts/download.js";
import { field } from "../parts/field.js";
import { filterField, FILTERS, filtersOf } from "../parts/filters.js";
import { HELD, jobTable, PAGE, WAITING } from "../parts/jobs.js";
import { ownersLike, withOwner } from "../parts/owner.js";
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
const FIRST_PAGE = { offset: null, cursor: null, open: null };
/** Ranges that only links set, in Unix seconds. */
const LINKED = [["Ran", "ranAfter", "ranBefore"], ["Finished", "finishedAfter", "finishedBefore"]];
const NO_RANGE = { from: null, to: null, ranAfter: null, ranBefore: null, finishedAfter: null, finishedBefore: null };
const ONLY_ONE_SCOPE = { ...FIRST_PAGE, ...NO_RANGE, sort: null, descending: null };
const NARROWING = ["search", "state", "arrayJobId", ...FILTERS.keys(), ...Object.keys(NO_RANGE)];
/** Seconds for which an ended job counts as present. */
const RECENT = 600;

/** The tasks that an opened array shows in place. */
const OPENED = 20;
/** A word such as `9_17` or `9.17` asks for one task, which its array's row would hide. */
const TASK_NAME = /(^|\s)\d+[_.]\d/;

async function queryOf(get, params) {
  const { search, state, arrayJobId } = params;
  const filter = await withOwner(get, { search, state, arrayJobId, ...filtersOf(params) });
  if (!params.history) return filter;
  return {
    ...filter,
    finishedAfter: instantOf(params.finishedAfter) ?? dayStart(params.from, midnight),
    finishedBefore: instantOf(params.finishedBefore) ?? dayStart(params.to, midnight, 1),
    ranAfter: instantOf(params.ranAfter),
    ranBefore: instantOf(params.ranBefore),
  };
}

/** One page of either scope. `total` is null for the history, which is counted apart. */
function readPage(get, query, { history, sort, descending }, place) {
  if (history) return get("jobs", { ...query, limit: place.limit, cursor: place.cursor, tasks: false });
  return get("jobtable", { ...query, sort, descending, limit: place.limit, offset: place.offset });
}

async function readList(get, params) {
  const query = await queryOf(get, params);
  const folded = !params.arrayJobId && !TASK_NAME.test(params.search ?? "");
  const rows = { ...query, fold: folded || null };
  const page = await readPage(get, rows, params, { limit: PAGE, cursor: params.cursor, offset: offsetOf(params) });
  const array = folded && page.items.find((job) => job.array && job.jobId === params.open);
  const [counted, tasks] = await Promise.all([
    params.history && (params.cursor || page.next ? get("jobcount", rows) : { total: page.items.length, floors: [] }),
    array && readPage(get, { ...query, arrayJobId: array.jobId }, params, { limit: OPENED + 1 }),
  ]);
  return { ...page, counted, folded, ownerPrefix: query.ownerPrefix, opened: Boolean(array) && openedArray(array, tasks.items, params) };
}

function openedArray(array, items, params) {
  // The array's own record stands for its waiting tasks, which its row has counted.
  const tasks = items.filter((job) => !job.array).slice(0, OPENED);
  if (!params.sort) tasks.sort((a, b) => b.arrayTaskId - a.arrayTaskId);
  const narrowed = NARROWING.some((name) => params[name]);
  const link = (text, state) => h("a", { href: hrefWith({ ...FIRST_PAGE, sort: null, descending: null, history: "true", arrayJobId: array.jobId, state }) }, text);
  const more = [
    !tasks.length && h("span.dim", "No task that has started is in this list. "),
    link(narrowed ? "List all its tasks that match" : "List all its tasks", params.state),
    array.array.counts.FAILED > 0 && !params.state && [" · ", link("only those that failed", "FAILED")],
  ];
  return { array, tasks, more };
}

export function jobsView() {
  const search = field("search", "Search id, name or owner", { type: "search", reset: FIRST_PAGE });
  const filters = [...FILTERS, ["arrayJobId", "Array"]].map(([name, label]) => filterField(name, label, { reset: FIRST_PAGE }));
  const date = (name, label) => field(name, label, { type: "date", reset: FIRST_PAGE });
  const [from, to] = [date("from", "Finished from"), date("to", "Finished to")];
  const dates = h("span.bar.dim", "Finished", from.node, h("span.bar", "to", to.node));
  const download = downloadButton(async (get, say) => {
    const { params } = route();
    // The table's offsets shift as jobs come and go, while a cursor misses none.
    return jobsFile(get, { ...(await queryOf(get, params)), endedWithin: params.history ? null : RECENT }, say);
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
      const { state, history } = params;
      [search, ...filters, from, to].forEach((each) => each.follow());
      dates.hidden = !history || Boolean(params.finishedAfter || params.finishedBefore);
      patch(
        scope,
        note(history ? "Every job in the store, the newest first" : "Unfinished, or ended in the last 10 minutes"),
        choices("Scope", "history", history, [[null, "Present"], ["true", "History"]], ONLY_ONE_SCOPE),
      );
      patch(states, history && linkedRanges(params), choices("State", "state", state, STATES, FIRST_PAGE));
      return readList(get, params);
    },

    show(page, { params }) {
      const narrow = (filter) => hrefWith({ ...filter, ...FIRST_PAGE });
      const { folded, opened, ownerPrefix } = page;
      const paging = params.history ? historyPager(page, params) : page.total > 0 && pager(offsetOf(params), PAGE, page.total);
      const rows = page.items.length ? jobTable(page.items, params, { sortable: !params.history, narrow, folded, opened }) : nothing(page, params);
      patch(results, ownerPrefix && page.items.length > 0 && h("p.dim.small", "Jobs of ", ownersLike(ownerPrefix), "."), rows, paging);
    },
  };
}

function historyPager({ counted: { total, floors }, items, next, folded }, { cursor }) {
  const arrays = folded && (cursor || next || items.some((job) => job.array));
  return total > 0 && h(
    "div.pager",
    h("span.dim", floors.length > 0 && "over ", plural(total, "job"), arrays && ", counting an array as one"),
    (cursor || next) && [pageLink("Newest", cursor && FIRST_PAGE), pageLink("Older", next && { cursor: next })],
  );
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
  const arrayId = params.search?.match(/^(\d+)[_.]\d+$/)?.[1];
  const waiting = arrayId && h("span", "A task is listed once it starts. ", h("a", { href: href("jobs", arrayId) }, `See the array ${arrayId}`));
  return empty("No job matches.", waiting, h("a", { href: href("jobs", null, { history: params.history }) }, "Clear the filters"), history);
}
