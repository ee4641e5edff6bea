"use strict";
// Draws the cards of `cards.py`. All data enters the page as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const isDrift = data.features.some((card) => card.drift);

// Elements.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const paragraph = (...sentences) => html("p", {}, sentences.flat().filter(Boolean).join(" "));

// Words and numbers. Each gives "" for a figure that is not defined.

const whole = (n) => (n == null ? "" : n.toLocaleString("en-US"));
const percent = (n) => (n == null ? "" : `${Number((100 * n).toPrecision(3))}%`);
const titleOf = (card) => (card.key ? `${card.name} (${card.key})` : card.name);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function number(n) {
  if (n == null) return "";
  const size = Math.abs(n);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return n.toExponential(3);
  return size >= 1e3 ? whole(Math.round(n)) : String(Number(n.toPrecision(4)));
}

/** Short enough for an axis. */
function brief(n) {
  const isLong = Math.abs(n) >= 1e6 && Math.abs(n) < 1e15;
  return isLong ? n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }) : number(n);
}

function withBounds(n, bounds) {
  if (n == null) return "";
  const [low, high] = bounds;
  return n.toFixed(4) + (low < high ? ` (${low.toFixed(4)} to ${high.toFixed(4)})` : "");
}

// Tables. A column has a `heading`, the `value` of a row, and how to `show` that.

const column = (heading, value, show = number) => ({ heading, value, show });
const columnsInUse = (columns, rows) =>
  columns.filter(({ value }) => rows.some((row) => value(row) != null));

/** A long table shows the `most` rows from `first` on, and a button for the others. */
function table(columns, rows, { most, first = 0, isMarked = () => false, headings }) {
  const cellOf = (row, { heading, value, show }) =>
    html("td", { "data-heading": heading }, value(row) == null ? null : show(value(row), row));
  const lines = rows.map((row, position) => {
    const line = html("tr", {}, columns.map((each) => cellOf(row, each)));
    line.classList.toggle("further", position < first || position >= first + most);
    line.classList.toggle("marked", isMarked(row, position));
    return line;
  });
  const head = html("tr", {}, headings ?? columns.map(({ heading }) => html("th", {}, heading)));
  const holder = html("div", {}, html("table", {}, html("thead", {}, head), html("tbody", {}, lines)));
  if (rows.length > most) {
    const button = html("button", { class: "more" }, `Show all ${whole(rows.length)} rows`);
    button.onclick = () => {
      holder.classList.remove("folded");
      button.remove();
    };
    holder.classList.add("folded");
    holder.append(button);
  }
  return holder;
}

// Charts. They are drawn at the size that they are shown in, so their text stays legible.

const WIDTH = Math.max(Math.min(520, document.documentElement.clientWidth - 44), 240);
const LEFT = 70; // of the plot, after the labels of the vertical axis
const PAD = 12;
const HEIGHT = 110;
const TOP = 8;
const across = (x) => LEFT + PAD + x * (WIDTH - LEFT - 2 * PAD);
const up = (y) => HEIGHT - y * (HEIGHT - TOP);

/** Those of the labels that do not overlap. */
function tickLabels(card, ticks) {
  let free = -Infinity;
  return ticks.map(([x, fullText]) => {
    const text = shortened(fullText, card.type === "category" ? 7 : 30);
    const half = 3.4 * text.length;
    const middle = Math.min(Math.max(across(x), half), WIDTH - half);
    if (middle - half < free) return null;
    free = middle + half + 8;
    return svg("text", { x: middle, y: HEIGHT + 16, "text-anchor": "middle" }, text);
  });
}

function chart(card, { caption, notes = [], yTitle, yEnds, ticks }, ...shapes) {
  const axes = svg("polyline", {
    points: `${LEFT},0 ${LEFT},${HEIGHT} ${WIDTH},${HEIGHT}`,
    fill: "none",
    stroke: "var(--soft)",
  });
  const yLabels = yEnds.map((text, y) =>
    svg("text", { x: LEFT - 4, y: up(y) + 4, "text-anchor": "end" }, text));
  const centred = { "text-anchor": "middle", class: "axis-title" };
  const titles = [
    svg("text", { ...centred, x: across(0.5), y: HEIGHT + 32 }, shortened(card.name, 36)),
    svg("text", { ...centred, transform: `translate(11 ${up(0.5)}) rotate(-90)` }, yTitle),
  ];
  const frame = {
    width: WIDTH,
    height: HEIGHT + 38,
    viewBox: `0 0 ${WIDTH} ${HEIGHT + 38}`,
    role: "img",
    "aria-label": caption,
  };
  const legend = notes.filter(Boolean).join("; ");
  return [
    html("h3", {}, legend ? `${caption} (${legend})` : caption),
    svg("svg", frame, axes, shapes, yLabels, titles, tickLabels(card, ticks)),
  ];
}

function marks(card) {
  const style = { stroke: "var(--mark)", "stroke-dasharray": "3 2" };
  const opacity = card.marks.length > 40 ? 0.35 : 1;
  return card.marks
    .filter((x) => x >= 0 && x <= 1)
    .map((x) => svg("line", { x1: across(x), x2: across(x), y1: 0, y2: HEIGHT, opacity, ...style }));
}

function legendOfMarks(card) {
  if (!card.marks.length) return null;
  return `dashed: ${card.split ? "the best split" : isDrift ? "the reference's boundaries" : "boundaries"}`;
}

function distribution(card) {
  if (!card.bars) return [];
  const top = Math.max(...card.bars, ...(card.before ?? [])) || 1;
  const last = card.bars.length - 1;
  const width = Math.min((across(1) - across(0)) / (last || 1), 2 * PAD);
  const middleOf = (i) => across(last ? i / last : 0.5);
  const bars = card.bars.map((share, i) => {
    const height = share ? Math.max(HEIGHT - up(share / top), 1) : 0;
    const box = { x: middleOf(i) - 0.45 * width, y: HEIGHT - height, width: 0.9 * width, height };
    return svg("rect", { ...box, fill: "var(--bar)" }, svg("title", {}, percent(share)));
  });
  const steps = card.before?.flatMap((share, i) =>
    [-0.5, 0.5].map((side) => [middleOf(i) + side * width, up(share / top)]));
  const style = { class: "before", fill: "none", stroke: "var(--ink)", "stroke-width": 1.5 };
  const outline = steps && svg("polyline", { points: steps.join(" "), ...style });

  const [furtherLeft, furtherRight] = card.beyond;
  const notes = [
    card.before && (isDrift ? "bars: current; line: reference" : "bars: now; line: at the fit"),
    legendOfMarks(card),
    card.rough && "estimated",
    card.compressed && "tails compressed",
    furtherLeft > 0 && `${percent(furtherLeft)} lies further left`,
    furtherRight > 0 && `${percent(furtherRight)} further right`,
  ];
  const axes = { yTitle: "Share", yEnds: ["0", percent(top)], ticks: card.ticks };
  return chart(card, { caption: "Distribution", notes, ...axes }, bars, outline, marks(card));
}

function gains(card) {
  if (!card.curve?.length) return [];
  const top = Math.max(...card.curve.map(([, gain]) => gain));
  const points = card.curve.map(([x, gain]) => [across(x), up(gain / (top || 1))]);
  const style = { fill: "none", stroke: "var(--curve)", "stroke-width": 2 };
  const line = svg("polyline", { points: points.join(" "), ...style });
  const dots = points.length < 30 && points.map(([cx, cy]) =>
    svg("circle", { cx, cy, r: 2.5, fill: "var(--curve)" }));
  const axes = { yTitle: "Gain", yEnds: ["0", brief(top)], ticks: card.ticks };
  const caption = "Gain of a split at each threshold";
  return chart(card, { caption, notes: [legendOfMarks(card)], ...axes }, line, dots, marks(card));
}

const nameOfMean = () => (data.event ? "Event rate" : "Target mean");
const showMean = (mean) => (data.event ? percent(mean) : number(mean));

function means(card) {
  const buckets = card.buckets.filter((bucket) => bucket.mean != null);
  if (!buckets.length) return [];
  const low = Math.min(...buckets.map((bucket) => bucket.mean));
  const high = Math.max(...buckets.map((bucket) => bucket.mean));
  const placeOf = (i) => (i + 0.5) / buckets.length;
  const dots = buckets.map(({ label, mean, is_ordinary }, i) => {
    const centre = { cx: across(placeOf(i)), cy: up((mean - low) / (high - low || 1)) };
    const style = { r: buckets.length > 40 ? 1.8 : 4, fill: `var(--${is_ordinary ? "curve" : "soft"})` };
    return svg("circle", { ...centre, ...style }, svg("title", {}, `${label}: ${showMean(mean)}`));
  });
  const notes = [buckets.some((bucket) => !bucket.is_ordinary) && "grey: special or missing"];
  const ticks = buckets.map(({ label }, i) => [placeOf(i), label]);
  const axes = { yTitle: nameOfMean(), yEnds: [low, high].map(data.event ? percent : brief), ticks };
  return chart(card, { caption: `${nameOfMean()} in each bucket`, notes, ...axes }, dots);
}

// A feature's own section.

const MOST_BUCKETS = 24;
const hasMoved = (card) => card.psi > 0.2;

function bucketTable(card) {
  const roughly = (show) => (n, bucket) => (card.estimated && bucket.is_ordinary ? "≈ " : "") + show(n);
  const hasBefore = card.buckets.some((bucket) => bucket.share_before != null);
  const columns = columnsInUse([
    column("Bucket", (bucket) => bucket.label, String),
    column("Rows", (bucket) => bucket.num_rows, roughly(whole)),
    column(isDrift ? "Reference" : "Share at the fit", (bucket) => bucket.share_before, percent),
    column(isDrift ? "Current" : hasBefore ? "Share now" : "Share", (bucket) => bucket.share, roughly(percent)),
    column(`${nameOfMean()} at the fit`, (bucket) => bucket.mean_before, showMean),
    column(nameOfMean(), (bucket) => bucket.mean, showMean),
    column("Weight of evidence", (bucket) => bucket.weight_of_evidence),
  ], card.buckets);
  const firstRight = card.split?.first_right;
  const first = Math.max(Math.min((firstRight ?? 0) - MOST_BUCKETS / 2, card.buckets.length - MOST_BUCKETS), 0);
  const isMarked = (_, position) => position === firstRight;
  return html("div", {},
    table(columns, card.buckets, { most: MOST_BUCKETS, first, isMarked }),
    firstRight != null && paragraph("The marked bucket is the first that goes right."),
    card.estimated && paragraph("≈ marks an estimate from the summary."));
}

function aboutFit(card) {
  const special = card.special ? ` ${whole(card.special)} special,` : "";
  const counts = `${card.type}, ${whole(card.count)} values,${special} ${whole(card.missing)} missing.`;
  const split = card.split && (
    `Best split: ${card.split.rule} goes left, with ${whole(card.split.num_left)} rows; ` +
    `${whole(card.split.num_right)} go right. ` +
    `${card.special ? "Special and missing" : "Missing"} values go ${card.split.missing}, and are among those.`);
  return [
    hasMoved(card) && html("p", { class: "alarm" }, `Its shares have moved: PSI is ${number(card.psi)}.`),
    paragraph(counts, split, card.note, !card.count && "This feature has no values."),
  ];
}

const REASONS = {
  psi: "PSI is above its threshold",
  ks: "the distance is above its threshold",
  missing: "the missing share has moved",
  replaced: "most of its categories are other ones",
  gone: "it is gone",
  type: "its type has changed",
};

function directionOf(card) {
  const moves = card.quantiles
    .filter(({ direction }) => direction)
    .map(({ name, direction, before, now }) => `${name} ${direction} from ${before} to ${now}.`);
  if (card.new) {
    const kind = card.new.may_have_been_rare ? "are new or were rare" : "are new";
    moves.push(`Categories that ${kind} hold ${percent(card.new.share)} of the values: ${card.new.names}.`);
  }
  // A bucket's term of the PSI. An empty bucket counts as one of a small share, as it does there.
  const logOf = (share) => Math.log(Math.max(share, 1e-4));
  const change = ({ share, share_before }) => (share - share_before) * (logOf(share) - logOf(share_before));
  const [most] = [...card.buckets].sort((a, b) => change(b) - change(a));
  if (most && change(most)) {
    const direction = most.share > most.share_before ? "rose" : "fell";
    const shares = `from ${percent(most.share_before)} to ${percent(most.share)}`;
    moves.push(`The bucket that adds most to the PSI is “${most.label}”, which ${direction} ${shares}.`);
  }
  return moves;
}

function aboutDrift(card) {
  const drift = card.drift;
  const reasons = drift.alarm.map((reason) => REASONS[reason] ?? `${reason} has moved`);
  const distance = card.type === "category" ? "total variation" : "KS";
  const figures = drift.psi != null && (
    `PSI ${withBounds(drift.psi, drift.psi_bounds)}; ` +
    `${distance} ${withBounds(drift.ks, drift.ks_bounds) || "not defined"}.`);
  const chance = drift.p_value != null && (
    card.is_beyond_chance
      ? `Chance does not explain this (p ≤ ${number(drift.p_value)}).`
      : `The test for alarms does not confirm a change (p ≤ ${number(drift.p_value)}). ` +
        "It is cautious, so this does not show that there is none.");
  const side = (name, count, share) => `${name}: ${whole(count)} values, ${percent(share ?? 0)} missing.`;
  return [
    reasons.length > 0 && html("p", { class: "alarm" }, `Alarm: ${reasons.join("; ")}.`),
    paragraph(drift.only_in && `Only the ${drift.only_in} side has it.`, directionOf(card), chance),
    paragraph(
      figures,
      drift.only_in !== "current" && side("Reference", drift.reference_count, drift.reference_missing_share),
      drift.only_in !== "reference" && side("Current", card.count, drift.missing_share)),
  ];
}

function draw(card) {
  if (card.section.firstChild) return;
  const back = html("a", { href: "#overview" }, "Back to the overview");
  back.onclick = (event) => {
    event.preventDefault();
    history.pushState(null, "", addressOf(null));
    backFrom(card);
  };
  const header = html("header", {}, html("h2", { tabindex: -1 }, titleOf(card)), back);
  const hasRows = card.buckets.length > 0 && (isDrift || card.count > 0 || card.special > 0 || card.psi != null);
  const charts = html("div", {}, distribution(card), gains(card), means(card));
  const body = hasRows || (isDrift && card.bars)
    ? html("div", { class: "columns" }, charts, hasRows && bucketTable(card))
    : null;
  card.section.classList.toggle("short", card.buckets.length <= MOST_BUCKETS);
  filled(card.section, {}, [header, isDrift ? aboutDrift(card) : aboutFit(card), body]);
}

// The overview.

const TERMS = {
  "Count": "The values that are neither special nor missing.",
  "PSI": "The population stability index: how far the buckets' shares have moved. Below 0.1 is commonly taken as stable, and above 0.2 as changed.",
  "KS": "The largest difference between the two sides' shares below any one value, from 0 to 1.",
  "Total variation": "The share of the rows that would have to change their category for the two sides to agree.",
  "Information value": "How well the buckets tell events from other rows. Below 0.02 is commonly taken as useless, and above 0.3 as strong.",
  "Gini": "Twice the area under the ROC curve, less 1: 0 is chance, and 1 is perfect.",
  "Rank error": "How far a boundary may be from its place, as a share of all the values.",
  "Gain": "How much the loss falls if the buckets, or the two sides of the split, get a prediction each.",
  "Adjusted gain": "The gain, less what such a feature would reach by chance. It is near 0 or below for noise.",
};

// Terms that are no column of the overview, each with whether a card uses it.
const OTHER_TERMS = [
  ["Weight of evidence", (card) => card.buckets.some((bucket) => bucket.weight_of_evidence != null),
    "The logarithm of a bucket's share of the other rows over its share of the events. Above 0, events are rarer there than overall."],
  ["Brackets", (card) => [card.drift?.psi_bounds, card.drift?.ks_bounds].some((ends) => ends && ends[0] < ends[1]),
    "The figure comes from summaries. The one that all the rows would give is sure to lie in this range."],
  ["p90, p99", (card) => card.drift && /\bp\d/.test(data.about),
    "Percentiles: p90 is the value that 90% of the values lie below. Its threshold is for its change, as a share of what it was."],
];

function overviewColumns() {
  const name = column("Feature", titleOf, (_, card) => card.link);
  const distanceIf = (isCategorical) => (card) =>
    (card.type === "category") === isCategorical ? card.drift.ks : null;
  const showDistance = (ks, card) => withBounds(ks, card.drift.ks_bounds);
  const columns = isDrift ? [
    column("Alarm", (card) => card.drift.alarm.join(", ") || null, String),
    column("Only in", (card) => card.drift.only_in, String),
    column("PSI", (card) => card.drift.psi, (psi, card) => withBounds(psi, card.drift.psi_bounds)),
    column("KS", distanceIf(false), showDistance),
    column("Total variation", distanceIf(true), showDistance),
    column("Count before", (card) => card.drift.reference_count, whole),
    column("Count now", (card) => card.count, whole),
    column("Missing before", (card) => card.drift.reference_missing_share, percent),
    column("Missing now", (card) => card.drift.missing_share, percent),
  ] : [
    column("PSI", (card) => card.psi),
    column("Information value", (card) => card.iv),
    column("Information value at the fit", (card) => card.fit_iv),
    column("Gini", (card) => card.gini),
    column("Gini at the fit", (card) => card.fit_gini),
    column("Gain", (card) => card.gain),
    column("Adjusted gain", (card) => card.adjusted_gain),
    column("Goes left", (card) => card.split?.rule, (rule) => shortened(rule, 40)),
    column("Count", (card) => card.count, whole),
    column("Special", (card) => card.special || null, whole),
    column("Missing", (card) => card.missing, whole),
    column("Min", (card) => card.rangeOrder[0], (_, card) => card.range[0]),
    column("Max", (card) => card.rangeOrder[1], (_, card) => card.range[1]),
    column("Rank error", (card) => card.error, (error) => (error ? `≤ ${percent(error)}` : "exact")),
  ];
  return [name, ...columnsInUse(columns, data.features)];
}

const MOST_FEATURES = 40;
const columns = overviewColumns();
const collator = new Intl.Collator("en", { numeric: true });
const order = { by: null, direction: 1 }; // at first that of the data, where the most telling is first
let shownCards = [];

function inOrder(cards) {
  if (!order.by) return cards;
  return cards.sort((first, second) => {
    const [a, b] = [first, second].map(order.by.value);
    if (a == null || b == null) return (a == null) - (b == null);
    return order.direction * (typeof a === "string" ? collator.compare(a, b) : Math.sign(a - b));
  });
}

function sortingHeading(each, position) {
  const button = html("button", {}, each.heading);
  button.onclick = () => {
    order.direction = order.by === each ? -order.direction : position ? -1 : 1;
    order.by = each;
    showOverview();
    document.querySelectorAll("#overview th button")[position].focus();
  };
  const sorting = order.by === each && { "aria-sort": order.direction > 0 ? "ascending" : "descending" };
  return html("th", sorting || {}, button);
}

function showOverview() {
  const words = find("input").value.toLowerCase().split(/\s+/);
  const hasAllWords = (card) => words.every((word) => titleOf(card).toLowerCase().includes(word));
  shownCards = inOrder(data.features.filter(hasAllWords));
  const options = {
    most: MOST_FEATURES,
    headings: columns.map(sortingHeading),
    isMarked: (card) => card.drift?.alarm.length > 0 || hasMoved(card),
  };
  find("#overview").replaceChildren(table(columns, shownCards, options));
  find("main").replaceChildren(...shownCards.map((card) => card.section));
  const isCut = data.total > data.features.length;
  const cut = isCut ? `; the page holds the first ${whole(data.features.length)}` : "";
  find("#shown").textContent = `${whole(shownCards.length)} of ${whole(data.total)} features${cut}`;
}

// A section is drawn when it nears the screen, so that thousands stay quick. It then grows. So
// before the page jumps to one, all that will be near the screen are drawn.

const NEAR = 800; // pixels
const LEAST_HEIGHT = 100; // of a section

function goTo(card) {
  const position = shownCards.indexOf(card);
  if (position < 0) return;
  const reach = Math.ceil((NEAR + innerHeight) / LEAST_HEIGHT);
  shownCards.slice(Math.max(position - reach, 0), position + reach).forEach(draw);
  card.section.scrollIntoView();
  card.section.querySelector("h2").focus({ preventScroll: true });
}

function backFrom(card) {
  if (!card || !shownCards.includes(card)) return scrollTo(0, 0);
  if (!card.link.offsetParent) find("#overview button.more").click();
  card.link.scrollIntoView({ block: "center" });
  card.link.focus({ preventScroll: true });
}

// The address holds the view, so that Back and a reload restore it: #f3, or #overview?filter=age.

let openCard = null;

function addressOf(card) {
  const filter = find("input").value;
  return `#${card?.section.id ?? "overview"}${filter && `?${new URLSearchParams({ filter })}`}`;
}

function showAddress() {
  const [id, query] = location.hash.slice(1).split("?");
  find("input").value = new URLSearchParams(query).get("filter") ?? "";
  showOverview();
  const card = cardWithId(id);
  if (card) goTo(card);
  else backFrom(openCard);
  openCard = card;
}

const cardWithId = (id) => (/^f\d+$/.test(id) ? data.features[id.slice(1)] : null);
const watcher = new IntersectionObserver((changes) => {
  for (const { isIntersecting, target } of changes) if (isIntersecting) draw(cardWithId(target.id));
}, { rootMargin: `${NEAR}px` });

data.features.forEach((card, position) => {
  card.section = html("section", { id: `f${position}`, class: "panel" });
  card.link = html("a", { href: `#f${position}` }, titleOf(card));
  card.link.onclick = (event) => {
    event.preventDefault();
    history.pushState(null, "", addressOf(card));
    openCard = card;
    goTo(card);
  };
  watcher.observe(card.section);
});

document.title = find("h1").textContent = data.title;
find("#about").textContent = [data.about, data.event].filter(Boolean).join("; ");
find("#verdict").textContent = data.verdict;
const terms = [
  ...columns.filter(({ heading }) => heading in TERMS).map(({ heading }) => [heading, TERMS[heading]]),
  ...OTHER_TERMS.filter(([, isUsedBy]) => data.features.some(isUsedBy)).map(([term, , text]) => [term, text]),
];
filled(find("#terms"), {}, terms.map(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));

find("input").oninput = () => {
  history.replaceState(null, "", addressOf(null));
  showOverview();
};
history.scrollRestoration = "manual";
addEventListener("popstate", showAddress);
addEventListener("beforeprint", () => shownCards.forEach(draw));
showAddress();
