import { can, get } from "../api.js";
import { timeChart } from "../chart.js";
import { card, empty, h } from "../dom.js";
import { links } from "../links.js";
import { gateTable, incidentList, pageHead, tile } from "../parts.js";
import { lanes, loadChart, timeAxis } from "../timeline.js";
import { LATENCIES, dollars, duration, millis, moment, number, percent, plural } from "../words.js";

const FIRST_TOKEN = ["First token, p95", "ttft_p95_ms", millis];
const DURATION = ["Duration, p95", "duration_p95_ms", millis];
const MEASURES = [
  ["Duration, p99", "duration_p99_ms", millis],
  ["Failures", "failure_rate", percent],
  ["Mean prompt", "mean_input_tokens", number],
  ["Mean answer", "mean_output_tokens", number],
  ["Cost per success", "usd_per_success", dollars],
];
const NOTABLE = 0.1;

export async function load({ names: [pool, version] }) {
  const [data, { gates }] = await Promise.all([
    get("v1/dashboard/release", { pool, version }),
    get("v1/gates", { pool }),
  ]);
  return { ...data, gates: gates.filter((gate) => gate.version === version) };
}
export const title = (_, { names }) => `Release ${names[1]}`;
export const refreshS = () => 30;

export function render(data, { names: [pool, version] }) {
  const [now, before] = ["this", "last"].map((which) => data.compared.find((each) => each.which === which));
  const axis = timeAxis(pool, data);
  function both(name, key, options) {
    const line = (side, colour) => ({ name: side?.version, values: side?.series[key], colour });
    return timeChart(name, { ...axis, times: data.compared_times }, [line(before, "slate"), line(now, "blue")], {
      ...options,
      showsLast: false,
    });
  }
  const has = (values) => values?.some((value) => value != null);
  const streams = data.compared.some((side) => side.ttft_p95_ms != null);
  const latencies = [
    streams && "ttft",
    has(data.series.tpot_objective) && "tpot",
    (!streams || has(data.series.duration_objective)) && "duration",
  ].filter(Boolean);
  const measures = [streams ? FIRST_TOKEN : DURATION, ...MEASURES];
  const about = `First seen ${moment(data.released)}. ${plural(now?.requests ?? 0, "request")} in its first ${duration(data.end - data.released)}`;
  const sql =
    can("sql") && h(".actions", h("a.button", { href: links.sql(data.query.sql, data.query.params) }, "Open as SQL"));
  return [
    pageHead(
      [
        ["Releases", "#/releases"],
        [pool, links.pool(pool)],
      ],
      [h("h1", `Release ${version}`), h("p", about, before ? `, against ${before.version}.` : ".")],
      sql,
    ),
    now
      ? h(
          "dl.tiles",
          measures.map((measure) => change(measure, now, before)),
        )
      : card(null, empty("Its requests have expired from history.")),
    h(".card", loadChart(axis, data.series), lanes(axis)),
    h(
      ".card.grid",
      both("Requests per second", "requests_per_s"),
      latencies.map((name) => both(`${LATENCIES[name][1]}, p95`, `${name}_p95`, { format: millis })),
      both("Errors and timeouts", "failure_share", { format: percent, atLeast: 0.02 }),
      both("Tokens per request", "tokens"),
    ),
    data.gates.length > 0 && card("Rollout gate", gateTable(data.gates)),
    card("Alerts", incidentList(data.incidents, { none: "Nothing fired." })),
  ];
}

function change([name, key, format], now, before) {
  const [value, old] = [now[key], before?.[key]];
  if (value == null || old == null) return tile(name, format(value), "nothing to compare");
  const growth = old ? value / old - 1 : value ? Infinity : 0;
  const by =
    Number.isFinite(growth) && Math.abs(growth) >= 0.005
      ? `${growth > 0 ? "▲" : "▼"} ${percent(Math.abs(growth))}, `
      : "";
  return tile(name, format(value), `${by}was ${format(old)}`, growth > NOTABLE ? "warn" : "");
}
