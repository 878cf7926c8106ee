// What jobs used and wasted in a range of time, how long they waited, and the limits that their history suggests.

import { h, patch } from "../dom.js";
import { card, empty } from "../parts/blocks.js";
import { copyOnClick } from "../parts/copy.js";
import { downloadButton } from "../parts/download.js";
import { FILTERS, filtersOf } from "../parts/filters.js";
import { jobTable } from "../parts/jobs.js";
import { ownersLike } from "../parts/owner.js";
import { chartCards } from "../report/charts.js";
import { reportControls } from "../report/controls.js";
import { reportFile } from "../report/file.js";
import { gapsCard } from "../report/gaps.js";
import { jobsHref } from "../report/groups.js";
import { ReportSource } from "../report/source.js";
import { suggestionsCard } from "../report/suggestions.js";
import { endedJobs, outcomesCard, useCard, useStats, wasteCard } from "../report/tables.js";
import { utilisationCard } from "../report/utilisation.js";
import { hrefWith, route } from "../route.js";
import { say } from "../wording.js";

const NO_FILTERS = Object.fromEntries([...FILTERS.keys()].map((name) => [name, null]));

export function reportView() {
  const source = new ReportSource();
  const renew = h("button", "Refresh");
  renew.addEventListener("click", () => {
    source.forget();
    dispatchEvent(new HashChangeEvent("hashchange"));
  });
  const download = downloadButton(async (get) => {
    const { params } = route();
    const reports = await source.select(get, params);
    return reportFile(await reports.whole(get, params), reports.zone);
  });
  const [controls, results] = [reportControls(renew, download), h("div.stack.data")];
  let drawn = null;
  copyOnClick(results);
  return {
    title: "Report",
    node: h("div.stack", controls.node, results),
    period: () => 30_000,

    async load(get, { params }) {
      controls.follow(params);
      return (await source.select(get, params)).view(get, params);
    },

    show({ report, series, filters, jobs, suggestions, zone, unknownZone }, { params }, { viewer }) {
      // Most polls bring nothing new, and thousands of rows are slow to build.
      if (drawn?.items === report.items && drawn.settings === JSON.stringify(params)) return;
      const which = description(filters, viewer);
      const clear = Object.keys(filtersOf(params)).length > 0 && h("a", { href: hrefWith(NO_FILTERS) }, "Clear the filters");
      const { total } = report;
      const [ran, ended] = [total.jobs > 0, endedJobs(total) > 0];
      patch(
        results,
        unknownZone && h("p.notice.warn", "This browser does not know the time zone ", h("bdi", unknownZone), `, so the report is in ${zone.name}.`),
        h("p.dim.text", "Jobs", which, ` from ${zone.moment(report.since)} to ${zone.moment(report.until)}, ${zone.name} time. Only the part of a run that lies in this time counts.`),
        ran && useStats(total),
        ran && jobs && [suggestionsCard(suggestions, filters.name), jobsCard(jobs, report, params)],
        series && chartCards(series, zone),
        utilisationCard(report),
        gapsCard(report.gaps, zone),
        ran || total.reservedSlotTime > 0 ? useCard(report, params) : card("Use", null, empty(["drmon knows of no job", which, " that ran in this time."], clear)),
        (ran || ended) && outcomesCard(report, params),
        ran && [wasteCard(report), !jobs && suggestionsCard(suggestions)],
      );
      drawn = { items: report.items, settings: JSON.stringify(params) };
    },
  };
}

function jobsCard(jobs, report, params) {
  const all = h("a.small", { href: jobsHref(report, report.total, params, "ran") }, "List all");
  return card("Its latest jobs", all, jobTable(jobs, params, { sortable: false, folded: true }));
}

/** Such as " of alice with account physics and QOS high". */
function description({ ownerPrefix, ...filters }, viewer) {
  const { owner = viewer, ...others } = filters;
  const noun = (name) => (name === "qos" ? "QOS" : say(FILTERS.get(name).toLowerCase()));
  return [
    ownerPrefix ? [" of ", ownersLike(ownerPrefix)] : owner && [" of ", h("bdi", owner)],
    Object.entries(others).map(([name, value], index) => [index ? " and " : " with ", `${noun(name)} `, h("bdi", value)]),
  ];
}
