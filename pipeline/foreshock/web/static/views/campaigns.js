// Marketing's page. It uses no engineering terms.

import { ask } from "../actions.js";
import { can, get, send } from "../api.js";
import { card, empty, field, form, h, select } from "../dom.js";
import { pageHead } from "../parts.js";
import { label, moment, number } from "../words.js";

const VERDICTS = {
  go: ["healthy", "Go"],
  go_with_reservation: ["healthy", "Go, with extra capacity"],
  no: ["suffering", "Advised against"],
};
const PROGRESS = {
  as_planned: ["healthy", "As planned"],
  above_estimate: ["warning", "Busier than estimated"],
  past_red_line: ["suffering", "Past the red line"],
  no_data: ["no_data", "No figures yet"],
};
const NUMBERS = ["new_users", "peak_concurrency", "requests_per_user_per_min"];

// The form is reused across redraws, so that a live update does not erase what was typed.
let submission;

export async function load() {
  const [{ campaigns }, { pools, silent }] = await Promise.all([get("v1/campaigns"), get("v1/dashboard/fleet")]);
  return { campaigns, pools: [...pools.map((each) => each.pool), ...silent].sort() };
}
export const title = () => "Campaigns";
export const refreshS = () => 15;

export function render({ campaigns, pools }) {
  if (!submission?.isConnected) submission = submissionCard(pools);
  return [
    pageHead(
      [],
      [h("h1", "Campaigns"), h("p", "Find out whether the service can take a campaign, and see how it is going.")],
    ),
    h(
      ".columns",
      h(".stack", campaigns.length ? campaigns.map(reviewed) : card(null, empty("No campaign has been submitted."))),
      submission,
    ),
  ];
}

function submissionCard(pools) {
  if (!can("marketing")) return card("Plan a campaign", empty("Submitting a campaign needs a marketing token."));
  const input = (name, type, more) => h("input", { name, type, ...more });
  const preview = h("div", { role: "status" });
  async function submit(values, button) {
    const given = Object.entries(values).filter(([, value]) => value !== "");
    const campaign = Object.fromEntries(
      given.map(([name, value]) => [name, NUMBERS.includes(name) ? Number(value) : value]),
    );
    if (!campaign.new_users && !campaign.peak_concurrency)
      throw new Error("Say how many sign-ups, or how many people at once.");
    if (campaign.end <= campaign.start) throw new Error("The campaign must end after it starts.");
    const isTrial = button.value === "check";
    const review = await send("POST", `v1/campaigns${isTrial ? "?dry_run=true" : ""}`, campaign);
    preview.replaceChildren(
      h(
        ".verdict",
        pill(VERDICTS[review.verdict]),
        h("p", review.summary),
        review.warnings.map((warning) => h("p.banner", warning)),
        h("small", isTrial ? "Only a check: nothing was booked." : "Submitted."),
      ),
    );
    if (isTrial) return;
    document.activeElement.blur();
    dispatchEvent(new Event("foreshock:changed"));
  }
  const content = form(
    "stack",
    submit,
    field("Name", input("name", "text", { required: true, maxlength: 200 })),
    pools.length > 0 &&
      field(
        "Product",
        select(
          "pool",
          pools.map((pool) => [pool, pool]),
        ),
      ),
    h(
      ".pair",
      field("Starts", input("start", "datetime-local", { required: true })),
      field("Ends", input("end", "datetime-local", { required: true })),
    ),
    h("small", "In the time zone of the product's users."),
    field("Sign-ups you expect", input("new_users", "number", { min: 0 }), "Over the whole campaign."),
    field(
      "Extra people at once, at the busiest moment",
      input("peak_concurrency", "number", { min: 1 }),
      "If left empty, a tenth of the sign-ups.",
    ),
    field(
      "Messages each of them sends a minute",
      input("requests_per_user_per_min", "number", { min: 0.01, step: "any", placeholder: 2 }),
    ),
    h(".actions", h("button", { value: "check" }, "Check"), h("button.primary", { value: "submit" }, "Submit")),
  );
  return card("Plan a campaign", content, preview);
}

function pill([tone, words]) {
  return h(`span.pill.state.${tone}`, words);
}

function reviewed(review) {
  const { campaign, progress } = review;
  const route = `v1/campaigns/${encodeURIComponent(campaign.name)}`;
  const withdraw = () =>
    ask(`Withdraw ${campaign.name}`, h("p", "Capacity booked for it is released."), "Withdraw", () =>
      send("DELETE", route),
    );
  return h(
    "section.card.campaign",
    h(
      ".title-row",
      h("h2", campaign.name),
      pill(review.withdrawn ? ["idle", "Withdrawn"] : (PROGRESS[progress?.state] ?? VERDICTS[review.verdict])),
    ),
    h("small", `${review.pool} · ${moment(review.start)} to ${moment(review.end)}`),
    h("p", progress?.summary ?? review.summary),
    progress?.comparisons.map(comparison),
    !progress && review.warnings.map((warning) => h("p.banner", warning)),
    h(
      "details",
      h("summary", "How this was worked out"),
      progress && h("p", review.summary),
      h(
        "ul",
        review.assumptions.map((each) => h("li", each)),
      ),
    ),
    can("marketing") && !review.withdrawn && h(".actions", h("button", { onclick: withdraw }, "Withdraw")),
  );
}

function comparison({ label: name, estimate, actual }) {
  const most = Math.max(estimate, actual ?? 0) || 1;
  const bar = (words, value, tone) => [
    h("span", words),
    h(`.share.${tone}`, h("i", { style: { width: `${((value ?? 0) / most) * 100}%` } })),
    h("b", number(value)),
  ];
  return h(
    ".comparison",
    h("h3", label(name)),
    bar("Estimate", estimate, "plain"),
    bar("Actual", actual, actual > estimate ? "over" : ""),
  );
}
