// Laying out rows and drawing curves is what takes time, so both have a limit.
const PAGE_ROWS = 200;
const MAX_OVERLAID = 60;

const table = document.getElementById("runs");
const filters = document.getElementById("filters");
const overlay = document.getElementById("overlay");
const more = document.getElementById("more");
const runs = [...table.tBodies].map((body, rank) => ({ body, rank, chart: CHARTS[rank] }));
let limit = PAGE_ROWS;

function matches({ body, chart }) {
  const { text, ...choices } = Object.fromEntries(new FormData(filters));
  const chosen = ([name, value]) => !value || body.dataset[name].split(" ").includes(value);
  return chart.name.toLowerCase().includes(text.trim().toLowerCase()) && Object.entries(choices).every(chosen);
}

function refresh() {
  const found = runs.filter(matches);
  const shown = new Set(found.slice(0, limit));
  for (const run of runs) run.body.hidden = !shown.has(run);
  more.hidden = found.length <= limit;
  const drawn = found.length > MAX_OVERLAID ? `; the first ${MAX_OVERLAID} are drawn` : "";
  filters.querySelector("output").value = `${spelt(found.length)} of ${spelt(runs.length)} runs${drawn}`;
  return drawOverlay(found.slice(0, MAX_OVERLAID));
}

// One run that blew up must not flatten the others.
function sharedScale(scales) {
  if (!scales.length) return { low: 0, high: 1, log: false };
  const sizes = scales.map(({ low, high }) => Math.max(-low, high)).sort((a, b) => a - b);
  const reach = 10 * sizes[(sizes.length - 1) >> 1];
  const high = Math.min(Math.max(...scales.map((scale) => scale.high)), reach);
  const low = Math.max(Math.min(...scales.map((scale) => scale.low)), -reach);
  return { low, high, log: low > 0 && high / low > 25 };
}

function drawOverlay(drawn) {
  // In reverse, so that the first rows are drawn on top.
  const traces = drawn.toReversed().map(({ body, chart, rank }) => {
    const curve = { ...chart.panels[0].curves[0], name: chart.name, colour: colourOf(body.dataset.verdict) };
    return { ...lineTrace(chart, curve), mode: "lines", opacity: 0.7, meta: rank };
  });
  const yaxis = { ...valueAxis(sharedScale(drawn.map(({ chart }) => chart.panels[0].scale))), title: { text: "loss" } };
  return Plotly.react(overlay, traces, { ...baseLayout("step"), yaxis, showlegend: false }, CONFIG);
}

function toggle({ body, chart }, open = body.rows.length === 1) {
  body.querySelector(".name button").setAttribute("aria-expanded", open);
  if (body.rows[1]) {
    Plotly.purge(body.querySelector(".chart"));
    body.rows[1].remove();
  }
  if (open) {
    body.append(body.querySelector("template").content.cloneNode(true));
    drawChart(body.querySelector(".chart"), chart);
  }
}

// NaN and inf sort as the largest numbers, and an empty cell comes last either way.
function sortKey(cell) {
  const text = cell.dataset.order ?? cell.textContent;
  if (text === "") return null;
  return "order" in cell.dataset ? (Number.isNaN(Number(text)) ? Number.MAX_VALUE : Number(text)) : text;
}

function sortBy(heading) {
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : heading.classList.contains("number");
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = descending ? "descending" : "ascending";
  const collator = new Intl.Collator("en", { numeric: true });
  for (const run of runs) run.key = sortKey(run.body.rows[0].cells[heading.cellIndex]);
  runs.sort((a, b) => {
    if (a.key === null || b.key === null) return (a.key === null) - (b.key === null) || a.rank - b.rank;
    const order = isNumber(a.key) ? a.key - b.key : collator.compare(a.key, b.key);
    return (descending ? -order : order) || a.rank - b.rank;
  });
  for (const run of runs) table.append(run.body);
  refresh();
}

for (const button of table.tHead.querySelectorAll("button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
for (const run of runs) run.body.rows[0].addEventListener("click", () => toggle(run));
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", refresh);
more.addEventListener("click", () => {
  limit *= 3;
  refresh();
});
refresh().then(() =>
  overlay.on("plotly_click", ({ points }) => {
    const run = runs.find(({ rank }) => rank === points[0].data.meta);
    toggle(run, true);
    run.body.scrollIntoView({ behavior: "smooth" });
  }),
);
